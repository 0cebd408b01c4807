"""Fetching a file from the Hugging Face hub, with its size stated before the download starts."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

_WORTH_STATING = 10**6


def hub_file(repository: str, name: str) -> Path:
    """Return the path of a repository's file in the hub's cache."""
    where: dict[str, Any] = dict(zip(("repo_id", "revision"), repository.split("@"), strict=False))
    with suppress(OSError):  # Fetching the file reports that, unless the cache has it.
        file = hf_hub_download(filename=name, dry_run=True, **where)
        if file.will_download and file.file_size >= _WORTH_STATING:
            print(f"Downloading {repository} ({file.file_size / 1e6:,.0f} MB)", file=sys.stderr)
    return Path(hf_hub_download(filename=name, **where))
