"""A run's temporary folder on one machine, and clearing those that dead runs have left.

Each process that uses one holds a lock in it, which the system drops however the process ends.
"""

import hashlib
import shutil
import socket
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_MARK = ".adaptsweep-scratch"  # It names the host, as others may not see that host's locks.


class Scratch:
    """The temporary folder of the run with this id, in `root` or else in this machine's TMPDIR."""

    def __init__(self, run: str, root: Path | None = None) -> None:
        name = hashlib.sha256(f"{socket.gethostname()} {run}".encode()).hexdigest()[:8]
        self.folder = (root or Path(tempfile.gettempdir())) / f"adaptsweep-{name}"
        self._lock = FileLock(self.folder / f"{uuid.uuid4().hex}.lock", thread_local=False)

    def hold(self) -> None:
        """Create the folder if it is missing, and lock it so that other runs do not delete it."""
        if not Path(self._lock.lock_file).exists():
            self._lock.release()
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._lock.acquire()
            (self.folder / _MARK).write_text(socket.gethostname())
            clear_stale(self.folder.parent)

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def clear_stale(root: Path) -> None:
    """Delete the scratch folders in `root` that no live process holds."""
    for folder in root.glob("adaptsweep-*"):
        with suppress(OSError):  # It is in use, or another user's, or no scratch folder.
            if (folder / _MARK).read_text() == socket.gethostname():
                for lock in folder.glob("*.lock"):
                    with FileLock(lock, timeout=0):
                        pass
                shutil.rmtree(folder)
