"""How far a sweep has come, and how long the rest should take."""

import time
from dataclasses import dataclass

from adaptation.keys import Step
from orchestrator.planning.schedule import Schedule

_OVERHEAD = 100  # What any step costs, in the units of `Step.cost`.


@dataclass(frozen=True)
class Progress:
    """`share` is of the work, from 0 to 1. `waiting` says what the trials wait for, if they do."""

    done: int
    steps: int
    running: int
    share: float
    seconds: float
    seconds_left: float | None
    waiting: str | None


class ProgressMeter:
    """Takes the pace from the steps that finish after it was made."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._earlier = schedule, set(schedule.records)
        self._began = time.monotonic()
        self._costs: dict[str, float] = {}

    def read(self, running: int, waiting: str | None) -> Progress:
        schedule = self._schedule
        steps = schedule.graph.steps | schedule.graph.guesses
        costs = {key: self._cost(step) for key, step in steps.items()}
        left = [key for key in steps if schedule.status(key) in ("pending", "running")]
        work_left = sum(costs[key] for key in left)
        fresh = [schedule.records[key] for key in (schedule.records.keys() & costs) - self._earlier]
        seconds_left = None
        if fresh and running:
            pace = sum(r.seconds or 0 for r in fresh) / sum(costs[r.key] for r in fresh)
            under_way = sum(costs.get(key, 0) for key in schedule.running) / 2
            seconds_left = pace * (work_left - under_way) / running
        return Progress(
            done=len(steps) - len(left),
            steps=len(steps),
            running=running,
            share=1 - work_left / sum(costs.values()),
            seconds=time.monotonic() - self._began,
            seconds_left=seconds_left,
            waiting=waiting,
        )

    def _cost(self, step: Step) -> float:
        """Less its parts that were done earlier. It is kept, as finding those hashes each."""
        if step.key not in self._costs:
            saved = sum(part.cost for part in step.parts if part.key in self._earlier)
            self._costs[step.key] = step.cost - saved + _OVERHEAD
        return self._costs[step.key]
