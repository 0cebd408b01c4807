"""Reporting the progress of long work on files to a listener, such as a progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class FileCount:
    """How many files an `activity` has done, and of what `total` if that is known."""

    activity: str
    total: int | None
    done: int = 0
    finished: bool = False


Listener = Callable[[FileCount], None]
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda file_count: None)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Send the counts of all work inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def counting(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Report an activity's progress. Yields a function that adds to its count."""
    file_count, listener = FileCount(activity, total), _listener.get()

    def add(count: int) -> None:
        file_count.done += count
        listener(file_count)

    try:
        yield add
    finally:
        file_count.finished = True
        listener(file_count)
