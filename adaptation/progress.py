"""Counting through long work on files, for whoever is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Tally:
    """How many files an `activity` has got through, and of how many if that is known."""

    activity: str
    total: int | None
    done: int = 0
    finished: bool = False


Watcher = Callable[[Tally], None]
_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda tally: None)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def counting(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds to the count."""
    tally, watcher = Tally(activity, total), _watcher.get()

    def add(count: int) -> None:
        tally.done += count
        watcher(tally)

    try:
        yield add
    finally:
        tally.finished = True
        watcher(tally)
