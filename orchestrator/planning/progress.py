"""How far a sweep has come, and how long the rest should take."""

import math
import time
from dataclasses import dataclass

from orchestrator.planning.durations import DurationModel
from orchestrator.planning.schedule import Schedule

_OVERDUE_FRACTION = 0.1  # An overdue step is given this fraction of its time so far.


@dataclass(frozen=True)
class Progress:
    """A snapshot of a running sweep. `fraction` is of the work, from 0 to 1.

    `waiting` says what resources the trials are waiting for, if they are. `activities` describes
    the first few running steps, and `leader` the best candidate so far.
    """

    done: int
    steps: int
    running: int
    fraction: float
    seconds: float
    seconds_left: float | None
    waiting: str | None
    activities: tuple[str, ...] = ()
    leader: str | None = None
    budget_left: float = math.inf


class ProgressMeter:
    """Measures a sweep's progress, and predicts the time left."""

    def __init__(self, schedule: Schedule, durations: DurationModel) -> None:
        self._schedule, self._durations, self._began = schedule, durations, time.monotonic()
        self._starts: dict[str, float] = {}

    def read(self, slots: int, waiting: str | None) -> Progress:
        schedule, now = self._schedule, time.monotonic()
        running = schedule.running
        self._starts = {key: self._starts.get(key, now) for key in running}
        slots = max(slots, len(running), 1)  # A cluster may have grown.
        steps = schedule.graph.steps | schedule.graph.provisional
        left = [s for s in steps.values() if schedule.status(s.key) in ("pending", "running")]

        known, work = True, 0.0
        chains: dict[str, float] = {}
        for step in left:
            whole = self._durations.seconds(step)
            known &= whole is not None
            spent = now - self._starts.get(step.key, now)
            rest = max((whole or 0) - spent, _OVERDUE_FRACTION * spent)
            work += rest
            chains[step.key] = rest + max((chains.get(s.key, 0) for s in step.inputs), default=0)
        spent = sum(schedule.records[key].seconds or 0 for key in steps.keys() & schedule.records)
        spent += sum(now - start for start in self._starts.values())
        return Progress(
            done=len(steps) - len(left),
            steps=len(steps),
            running=len(running),
            fraction=spent / (spent + work) if known and spent else 0,
            seconds=now - self._began,
            seconds_left=max(work / slots, *chains.values()) if known and left else None,
            waiting=waiting,
        )
