"""What happens to a step when its trial ends: it is recorded, retried or marked as failed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

from adaptation.errors import redact
from adaptation.keys import Step
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.budget import Budget
from orchestrator.planning.durations import DurationModel
from orchestrator.planning.purposes import Purposes
from orchestrator.planning.schedule import Schedule, StepFilter, any_step
from orchestrator.planning.steps import Hardware, measurements_of
from orchestrator.store.records import Record
from orchestrator.store.store import Store
from orchestrator.worker.diagnosis import Kind

# Spot machines come and go, so a lost worker gets more tries than an error does.
_MAX_TRIES = {"gpu memory": 2, "damaged": 6, "lost": 10}
_USUAL_TRIES = 3


class TrialOutcome(NamedTuple):
    """How a trial ended. `detail` is the key of the damaged input, or the text of the error."""

    kind: Literal["recorded", "paused", "damaged"] | Kind
    detail: str = ""
    node: str = ""


class Dispatcher:
    """Starts the schedule's steps within the budget, and handles the outcome of each trial."""

    def __init__(self, schedule: Schedule, store: Store, ingest: Ingest, budget: Budget) -> None:
        self.schedule, self.store, self.ingest = schedule, store, ingest
        self.budget, self.durations = budget, DurationModel(schedule, ingest.workloads)
        self._failures: Counter[tuple[str, str]] = Counter()
        self._purposes = Purposes(schedule.graph)

    @property
    def purposes(self) -> Purposes:
        """What each step of the present graph is for."""
        if self._purposes.graph is not self.schedule.graph:
            self._purposes = Purposes(self.schedule.graph)
        return self._purposes

    @property
    def finished(self) -> bool:
        return not (self.schedule.running or any(self.startable()))

    def startable(self) -> Iterator[Step]:
        return self.budget.startable(self.schedule, self.durations)

    def start(self, allowed: StepFilter = any_step) -> Step | None:
        return self.budget.start(self.schedule, self.durations, allowed)

    def pending(self) -> Iterator[Step]:
        """Yield the steps that are yet to start, even those that are only guessed at."""
        graph = self.schedule.graph
        steps = chain(graph.steps.values(), graph.provisional.values())
        return (step for step in steps if self.schedule.status(step.key) == "pending")

    def ready(self) -> Iterator[Step]:
        """Yield the steps that wait for a worker, or only for the first worker's hardware."""
        if self.schedule.status(Hardware().key) in ("pending", "running"):
            return iter(self._ready_after_hardware)
        ready = self.schedule.ready()
        return (step for step in ready if self.budget.fits(step, self.schedule, self.durations))

    @cached_property
    def _ready_after_hardware(self) -> list[Step]:
        guess = Record(key=Hardware().key, status="complete", result={"precision": "fp32"})
        return list(self.schedule.after(guess).ready())

    def handle_outcome(self, key: str, outcome: TrialOutcome, free_retry: bool = False) -> None:
        """Record, retry or fail the step `key`.

        A `free_retry` does not count towards the limit, because the next try has more resources.
        """
        # The record decides. A worker may die just after writing it, or fail to leave one.
        try:
            record = self.store.record(key)
        except OSError as error:
            record, outcome = None, TrialOutcome("error", f"Its record cannot be read: {error}")
        if record and not record.removed:
            self._finish(record)
            return
        kind, detail, node = outcome
        if kind == "paused":
            self.budget.paused.add(key)
            self.schedule.retry(key)
            return
        if kind == "recorded":
            kind, detail = "error", "The worker left no record. Is the store shared with its node?"
        elif kind == "damaged":
            self._repair(detail)
            detail = f"Its input {detail} keeps failing its checksum. Is the disk full?"
        self._failures[key, kind] += not free_retry
        if self._failures[key, kind] < _MAX_TRIES.get(kind, _USUAL_TRIES):
            self.schedule.retry(key)
            return
        step, error_text = self.schedule.graph.steps.get(key), redact(detail).strip()
        description = step.description if step else None
        record = Record(key=key, step=description, status="failed", error=error_text, node=node)
        with suppress(OSError):  # The store itself may be what failed.
            self.store.put(record)
        self.schedule.finish(record)

    def _finish(self, record: Record) -> None:
        """Finish a step. If a retrained model differs from the removed one, evaluate it again."""
        removed = self.schedule.records.get(record.key)
        self.schedule.finish(record)
        if removed and removed.files != record.files:
            stale = measurements_of(record.key, self.schedule.graph.steps.values())
            for key in stale:
                self.store.invalidate(key)
            self.schedule.revise(dict.fromkeys(stale))

    def _repair(self, key: str) -> None:
        """Invalidate a damaged step, so that it is done again."""
        step = self.schedule.graph.steps.get(key)
        if step is None:  # It is a substep, which its parent's next trial redoes.
            self.store.invalidate(key)
        elif key in self.schedule.records:
            self.store.invalidate(key)
            record = self.ingest.write(step, self.store) if step.on_driver else None
            self.schedule.revise({key: record})
