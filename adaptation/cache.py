"""The cache folder, which holds downloads and whatever is derived from users' files."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_CHECKSUMS = ".checksums.json"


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


def cached_folder(name: str, build: Callable[[Path], object], hashed: str = "*") -> Path:
    """Return the cache's folder `name`. If it is missing or damaged, `build` fills a new one.

    Files that match the pattern `hashed` are verified by their content, and others by their size.
    """
    folder = cache_folder() / name

    def checksums(of: Path) -> dict[str, object]:
        files = (file for file in of.iterdir() if file.name != _CHECKSUMS)
        return {f.name: _sha256(f) if f.match(hashed) else f.stat().st_size for f in files}

    def is_intact() -> bool:
        with suppress(OSError, ValueError):
            return json.loads((folder / _CHECKSUMS).read_bytes()) == checksums(folder)
        return False

    if not is_intact():
        with FileLock(f"{folder}.lock"):
            if not is_intact():  # Another process may have built it meanwhile.
                shutil.rmtree(folder, ignore_errors=True)
                with atomic_folder(folder) as draft:
                    build(draft)
                    (draft / _CHECKSUMS).write_text(json.dumps(checksums(draft)))
    return folder


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
