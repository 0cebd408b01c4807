"""The cache folder, which holds downloads and whatever is derived from users' files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "adaptsweep"
    return Path(os.environ.get("ADAPTSWEEP_CACHE") or default).expanduser().absolute()


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder that is renamed to `folder` if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as parent:
        draft = Path(parent) / folder.name
        draft.mkdir()
        yield draft
        if not folder.exists():  # Another process may have built the same meanwhile.
            draft.rename(folder)
