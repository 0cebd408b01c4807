"""The lease: a driver's claim on an output folder, renewed while it lives."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
from pydantic import BaseModel, ValidationError

from adaptation.errors import InputError
from orchestrator.store.location import Location

_NAME = "store/lease.json"
_RENEWAL, _EXPIRY = 2, 60
_held_here: set[str] = set()  # A lease with this process's number may be a dead predecessor's.
_claiming = threading.Lock()


class Lease(BaseModel):
    host: str
    pid: int
    renewed: float
    running: list[str]


def holder(location: Location) -> Lease | None:
    """The lease of the driver that is at work there, if one is."""
    try:
        lease = Lease.model_validate_json(location.read(_NAME))
    except (FileNotFoundError, ValidationError):
        return None
    if lease.host == socket.gethostname() and not _alive(lease.pid, location):
        return None
    return lease if time.time() - lease.renewed < _EXPIRY else None


def _alive(pid: int, location: Location) -> bool:
    if pid == os.getpid():
        return location.address in _held_here
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def leased(location: Location, running: Callable[[], list[str]]) -> Iterator[None]:
    """Hold the lease, and publish with it the keys of the steps that are running.

    Two drivers that start in the same instant may both get it. They then repeat work but spoil
    none, as every attempt has its own folder and every read is verified.
    """

    def renew() -> None:
        host, pid = socket.gethostname(), os.getpid()
        lease = Lease(host=host, pid=pid, renewed=time.time(), running=running())
        location.write(_NAME, lease.model_dump_json().encode())

    def keep_renewing() -> None:
        while not ended.wait(_RENEWAL):
            with suppress(OSError):  # The steps will report a store that cannot be written.
                renew()

    with _claiming:
        if other := holder(location):
            raise InputError(
                f"another sweep is running in {location} (process {other.pid} on {other.host}). "
                "Wait for it, or choose another output. "
                f"If it has died, its claim ends in {_EXPIRY} s."
            )
        renew()
        _held_here.add(location.address)
    ended, thread = threading.Event(), threading.Thread(target=keep_renewing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        with _claiming:
            _held_here.discard(location.address)
            location.remove(_NAME)
