"""The workers: when one starts, what it does next, and how much room each is given.

A worker takes seconds to import torch, so a step only ever goes to one that has just fallen free.
Workers are started, and kept between steps, by trials that idle until there is something to do.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from adaptation.errors import counted, redact
from adaptation.keys import Step
from orchestrator.execution.resources import GB, MOST_WAITING, Share, Size
from orchestrator.execution.retries import Dispatcher, TrialEnd
from orchestrator.worker.faults import cause_of, diagnose

_PATIENCE = 20  # Seconds that a worker may idle on a cluster, which others use or which may shrink.
_NAP, _LONGEST_NAP = 0.1, 2
_SLOW_START = 20
_FAILED_STARTS = 5


@dataclass
class Turn:
    """One trial. Without a `step` it idles, and looks for work every `nap` seconds."""

    share: Share
    step: Step | None
    nap: float
    warm: bool  # False while its worker is starting.
    since: float  # When it was made, or became warm.
    failed_starts: int  # Of the crew, when it was made.


class Crew:
    """`sizes` gives those of the live nodes. A `private` Ray is ours alone, on this machine."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        share: Share,
        sizes: Callable[[], list[Size]],
        private: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.dispatcher, self.share = dispatcher, share
        self._sizes, self._private, self._warn = sizes, private, warn
        self.slots = share.fitting(sizes())
        graph = dispatcher.schedule.graph
        states = list(map(dispatcher.schedule.status, graph.steps | graph.guesses))
        # A machine of our own starts all its workers at once, and keeps them.
        self._fewest = states.count("pending") if private else 0
        self._turns: dict[str, Turn] = {}
        self._free = False
        self._failed_starts = self._deaths = 0

    @property
    def warm(self) -> int:
        """How many workers are up."""
        return sum(turn.warm for turn in self._turns.values())

    @property
    def stalled(self) -> bool:
        """Whether no worker is up, though one was asked for some time ago."""
        asked = min((turn.since for turn in self._turns.values()), default=math.inf)
        return not self.warm and time.monotonic() - asked > _SLOW_START

    def next(self, trial: str) -> Turn | None:
        """For the worker that has just fallen free, or else for a new one if one is wanted."""
        free, self._free = self._free, False
        if not (free or self._short_handed()):
            return None
        step = self.dispatcher.start() if free and self._has_work() else None
        idle = sum(turn.step is None and turn.warm for turn in self._turns.values())
        nap = min(_NAP * (1 + idle), _LONGEST_NAP)  # The more that idle, the less each need look.
        self._turns[trial] = Turn(
            self.share, step, nap, free, time.monotonic(), self._failed_starts
        )
        return self._turns[trial]

    def started(self, trial: str) -> None:
        if not (turn := self._turns[trial]).warm:
            turn.warm, turn.since, self._failed_starts = True, time.monotonic(), 0

    def wakes(self, trial: str) -> bool:
        """Whether an idle trial should end, for its worker to take a step or be let go."""
        turn = self._turns[trial]
        bored = not self._private and time.monotonic() - turn.since > _PATIENCE
        return bored or turn.share != self.share or self._has_work()

    def reported(self, trial: str, end: TrialEnd) -> None:
        turn = self._turns[trial]
        if end.kind == "gpu memory":
            self._grow(turn, turn.share.with_more_gpu(), "ran out of GPU memory")
        elif end.kind == "memory":
            self._grow(turn, self._roomier(turn), "ran out of memory")
        elif end.kind == "lost" and self._private:
            # Ray cannot see a batch job's limit on memory, so the kernel does the killing.
            self._deaths += 1
            if self._deaths > 1:
                self._grow(turn, self._roomier(turn), "died again, most likely for lack of memory")
        if step := turn.step:
            turn.step = None
            excused = end.kind in ("memory", "gpu memory") and turn.share != self.share
            self.dispatcher.settle(step.key, end, excused)

    def freed(self, trial: str, worked: bool) -> None:
        """The trial has ended, and its worker could take another."""
        wanted = worked or self._private or self._has_work()
        self._free = self._turns.pop(trial).share == self.share and wanted

    def lost(self, trial: str, end: TrialEnd) -> None:
        """The trial has ended, and its worker with it."""
        self.reported(trial, end)
        turn = self._turns.pop(trial)
        # Workers that fail side by side count once.
        alike = (turn.share, turn.failed_starts) == (self.share, self._failed_starts)
        if alike and not turn.warm:
            self._failed_starts += 1
            cause = f"{redact(cause_of(end.detail))}\n{diagnose(end.detail).advice}"
            if self._failed_starts >= _FAILED_STARTS and not self.warm:
                raise OSError(f"no worker can start. {cause}")
            if self._failed_starts == _FAILED_STARTS:
                self._warn(f"some workers cannot start, and the others go on. {cause}")

    def _short_handed(self) -> bool:
        most = self.warm + MOST_WAITING if self.share.autoscale else self.slots
        if (hands := len(self._turns)) >= most:
            return False
        ready = list(islice(self.dispatcher.startable(), hands + 1))
        return hands < max(self._fewest, len(self.dispatcher.schedule.running) + len(ready))

    def _has_work(self) -> bool:
        step = next(self.dispatcher.startable(), None)
        if step and step.alone and self._private and not self._failed_starts:
            return self.warm == len(self._turns)  # Importing torch beside it would slow it.
        return step is not None

    def _roomier(self, turn: Turn) -> Share:
        return turn.share.with_more_memory(self._sizes(), len(self._turns))

    def _grow(self, turn: Turn, larger: Share, event: str) -> None:
        """For all later trials. Those that began with less room have had their answer."""
        if turn.share == self.share != larger:
            more_gpu = larger.gpu > self.share.gpu
            key = f"gpu: {larger.gpu:g}" if more_gpu else f"memory: {larger.memory / GB:.1f}"
            self.share, self.slots = larger, max(larger.fitting(self._sizes()), 1)
            self._warn(
                f"a worker {event}. The sweep goes on with at most {counted(self.slots, 'trial')} "
                f"at once. To begin that way next time, set resources.{key}."
            )
