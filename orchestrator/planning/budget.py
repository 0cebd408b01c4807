"""A budget of wall time for the whole command, and which steps it still allows."""

import math
import re
import time
from collections.abc import Iterator

from adaptation.errors import InputError
from adaptation.keys import Step
from orchestrator.planning.durations import DurationModel
from orchestrator.planning.schedule import Schedule, StepFilter, any_step

_UNITS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1}
_TERM = r"(\d+\.?\d*|\.\d+)(d|h|min|m|s)"
_CLOSING_SECONDS = 10  # For the tables and the report.
_GRACE_SHARE, _GRACE_SECONDS = 0.07, 25


class Budget:
    """A limit of `seconds` from when the command `began`, on the monotonic clock; by default none.

    Steps should end by a deadline a little before that. Steps that the first answer needs, and
    steps that run longer than predicted, get a grace period, after which the budget is `overrun`.
    """

    def __init__(self, seconds: float = math.inf, began: float = 0) -> None:
        self.seconds, self._end = seconds, began + seconds
        self._deadline = self._end - min(_CLOSING_SECONDS, seconds / 10)
        self._limit = self._end + _GRACE_SHARE * seconds + _GRACE_SECONDS
        self.paused: set[str] = set()

    @classmethod
    def parse(cls, text: str | None, began: float) -> "Budget":
        if text is None:
            return cls()
        terms = "".join(str(text).lower().split())
        seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_TERM, terms))
        if not (re.fullmatch(f"({_TERM})+", terms) and seconds):
            raise InputError(f'"{text}" is not a budget. Write a time such as 90s, 20m or 1h30m.')
        return cls(seconds, began)

    @property
    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    @property
    def overrun(self) -> bool:
        return time.monotonic() > self._limit

    def allowance(self, step: Step, schedule: Schedule) -> float:
        """Return the seconds from now that a step may take."""
        urgent = step.key in schedule.graph.first_answer
        return (self._limit if urgent else self._deadline) - time.monotonic()

    def startable(self, schedule: Schedule, durations: DurationModel) -> Iterator[Step]:
        """Yield the ready steps that should at least reach a checkpoint in time."""
        return schedule.startable(lambda step: self.fits(step, schedule, durations))

    def start(
        self, schedule: Schedule, durations: DurationModel, allowed: StepFilter = any_step
    ) -> Step | None:
        """Start a step that should finish in time, or else one that should reach a checkpoint."""
        step = schedule.start(
            lambda s: allowed(s) and self.fits(s, schedule, durations, whole=True)
        )
        return step or schedule.start(lambda s: allowed(s) and self.fits(s, schedule, durations))

    def fits(
        self, step: Step, schedule: Schedule, durations: DurationModel, whole: bool = False
    ) -> bool:
        """Return whether there is time for the `whole` step, or else for its next checkpoint."""
        if self.seconds == math.inf:
            return True
        needed = (durations.seconds(step) or 0) / (1 if whole else step.checkpoint_intervals)
        return step.key not in self.paused and needed < self.allowance(step, schedule)
