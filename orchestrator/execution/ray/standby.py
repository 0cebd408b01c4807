"""Keeping workers alive while the schedule has no step for them.

Tune ends every idle actor but one, and a new one takes seconds to import torch. It also discards
a half-started actor whenever another falls free, so among short steps a lost one may never come
back. Trials that only nap hold the actors through a wait, and start the first few together.
"""

import time
from typing import NamedTuple

_PATIENCE = 20  # Seconds. After a longer wait, starting afresh is cheap by comparison.
_FIRST_WORKERS = 4
_FIRST_NAP, _NAP = 1.0, 0.1


class Nap(NamedTuple):
    """`gpu` is the worker's share, and `since` is when it last had a step."""

    seconds: float
    gpu: float
    since: float


class Standby:
    """For up to `slots` workers. With none, it never asks for a nap."""

    def __init__(self, slots: int, gpu: float) -> None:
        self._slots, self._gpu, self._unstarted = slots, gpu, min(slots, _FIRST_WORKERS)
        self._idle: list[tuple[float, float]] = []
        self._napping: dict[str, Nap] = {}

    def first_nap(self, trial: str) -> Nap | None:
        """One that starts a worker, and lasts until the others are up."""
        if self._slots < 2 or not self._unstarted:
            return None
        self._unstarted -= 1
        self._napping[trial] = Nap(_FIRST_NAP, self._gpu, time.monotonic())
        return self._napping[trial]

    def nap(self, trial: str) -> Nap | None:
        """One for a worker that has just fallen free. The more that nap, the longer each does."""
        while self._idle:
            gpu, since = self._idle.pop()
            if time.monotonic() - since < _PATIENCE:
                self._napping[trial] = Nap(_NAP * (1 + len(self._napping)), gpu, since)
                return self._napping[trial]
        return None

    def taken(self) -> None:
        """A step has been handed out, and goes to a free worker if there is one."""
        del self._idle[-1:]

    def freed(self, trial: str, gpu: float) -> None:
        nap = self._napping.pop(trial, None)
        if self._slots > 1:
            self._idle.append((gpu, nap.since if nap else time.monotonic()))
