"""The lease, a file that keeps two drivers from running in one output folder at once."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
from pydantic import BaseModel, ValidationError

from adaptation.errors import InputError
from orchestrator.store.location import Location

_NAME = "store/lease.json"
_RENEWAL, _REMOTE_RENEWAL, _EXPIRY = 2, 20, 60  # An object store charges for each request.
_held_here: set[str] = set()  # Tokens. A lease with our pid may be from a dead process.
_claiming = threading.Lock()


class Lease(BaseModel):
    """The content of the lease file.

    `renewed` is for readers that cannot ask the storage's clock.
    """

    host: str
    pid: int
    renewed: float
    running: list[str]
    token: str = ""


def _read(location: Location) -> Lease | None:
    try:
        return Lease.model_validate_json(location.read(_NAME))
    except (FileNotFoundError, ValidationError):
        return None


def holder(location: Location) -> Lease | None:
    """Return the lease of the driver that is running there, or None if there is none."""
    lease = _read(location)
    if lease is None or (lease.host == socket.gethostname() and not _alive(lease)):
        return None
    try:
        return lease if location.age(_NAME) < _EXPIRY else None
    except OSError:  # Asking the storage's clock takes the right to write.
        return lease if time.time() - lease.renewed < _EXPIRY else None


def _alive(lease: Lease) -> bool:
    if lease.pid == os.getpid():
        return lease.token in _held_here
    try:
        return psutil.Process(lease.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class HeldLease:
    """A driver's own lease. It is `lost` if it expired and another driver took over."""

    def __init__(self, location: Location, running: Callable[[], list[str]]) -> None:
        self._location, self._running = location, running
        self.token, self.lost = uuid.uuid4().hex, False
        self._busy = threading.RLock()

    def held(self) -> bool:
        """Return whether the lease is still this driver's, by reading it from the storage."""
        with self._busy:
            lease = _read(self._location)
            self.lost |= lease is None or lease.token != self.token
            return not self.lost

    def loss(self) -> InputError:
        return InputError(
            f"another driver has taken over {self._location}, or its files were removed, so this "
            "one stops. `adaptsweep status` says who is running it."
        )

    def write(self) -> None:
        lease = Lease(
            host=socket.gethostname(),
            pid=os.getpid(),
            renewed=time.time(),
            running=self._running(),
            token=self.token,
        )
        self._location.write(_NAME, lease.model_dump_json().encode())

    def renew_until(self, ended: threading.Event) -> None:
        while not ended.wait(_RENEWAL if self._location.folder else _REMOTE_RENEWAL):
            with self._busy, suppress(OSError):  # The steps will report a store that is down.
                if self.held():
                    self.write()


@contextmanager
def leased(location: Location, running: Callable[[], list[str]]) -> Iterator[HeldLease]:
    """Hold the lease for the length of the block, and publish in it the keys of `running` steps.

    Of two drivers that start in the same instant, one soon finds that it has lost it. They spoil no
    work meanwhile, as every attempt has its own folder and every read is verified.
    """
    held_lease = HeldLease(location, running)
    with _claiming:
        if other := holder(location):
            raise InputError(
                f"another sweep is running in {location} (process {other.pid} on {other.host}). "
                "Wait for it, or choose another output. "
                f"If it has died, its lease ends in {_EXPIRY} s."
            )
        held_lease.write()
        _held_here.add(held_lease.token)
    ended = threading.Event()
    thread = threading.Thread(target=held_lease.renew_until, args=[ended], daemon=True)
    thread.start()
    try:
        yield held_lease
    finally:
        ended.set()
        thread.join()
        with _claiming, suppress(OSError):  # It will lapse, and must not hide what ended the run.
            _held_here.discard(held_lease.token)
            if held_lease.held():
                location.remove(_NAME)
