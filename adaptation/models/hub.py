"""Fetching files from the Hugging Face hub, now or in the background, each with its size stated."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from subprocess import Popen
from typing import Any

import huggingface_hub as hub  # It imports each of its names on first use, which takes a while.

_WORTH_STATING = 10**6


def hub_file(repository: str, name: str) -> Path:
    """Return the path of a repository's file in the hub's cache."""
    where: dict[str, Any] = dict(zip(("repo_id", "revision"), repository.split("@"), strict=False))
    with suppress(OSError):  # Fetching the file reports that, unless the cache has it.
        file = hub.hf_hub_download(filename=name, dry_run=True, **where)
        if file.will_download and file.file_size >= _WORTH_STATING:
            print(f"Downloading {repository} ({file.file_size / 1e6:,.0f} MB)", file=sys.stderr)
    return Path(hub.hf_hub_download(filename=name, **where))


@contextmanager
def downloading(files: Sequence[tuple[str, str]]) -> Iterator[Popen[bytes] | None]:
    """Yield a process that fetches each (repository, name), or None if the cache has them all.

    It is stopped when the block ends, and leaves its errors for `hub_file` to report.
    """
    if not (missing := [file for file in files if not hub.try_to_load_from_cache(*file)]):
        yield None
        return
    quiet = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "critical"}
    with Popen([sys.executable, "-P", __file__, *chain(*missing)], env=quiet) as process:
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    for repository, name in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        with suppress(Exception, KeyboardInterrupt):
            hub_file(repository, name)
