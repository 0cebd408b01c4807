"""What becomes of a step once its trial ends: recorded, tried again, or given up."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from adaptation.errors import redact
from adaptation.keys import Step
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.budget import Budget
from orchestrator.planning.pace import Pace
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import measurements_of
from orchestrator.store.records import Record
from orchestrator.store.store import Store
from orchestrator.worker.faults import Kind

# Spot machines come and go, so losing a worker is forgiven more often than an error.
_TRIES = {"error": 3, "device": 3, "memory": 3, "gpu memory": 2, "damaged": 6, "lost": 10}


class TrialEnd(NamedTuple):
    """`detail` is the key of the damaged input, or the text of the error."""

    kind: Literal["recorded", "paused", "damaged"] | Kind
    detail: str = ""
    node: str = ""


class Dispatcher:
    """Stands between the schedule and the trials."""

    def __init__(self, schedule: Schedule, store: Store, ingest: Ingest, budget: Budget) -> None:
        self.schedule, self.store, self.ingest = schedule, store, ingest
        self.budget, self.pace = budget, Pace(schedule)
        self._faults: Counter[tuple[str, str]] = Counter()

    @property
    def finished(self) -> bool:
        return not (self.schedule.running or any(self.startable()))

    def startable(self) -> Iterator[Step]:
        return self.budget.startable(self.schedule, self.pace)

    def start(self) -> Step | None:
        return self.budget.start(self.schedule, self.pace)

    def settle(self, key: str, end: TrialEnd, excused: bool = False) -> None:
        """A fault is `excused` if the next try will have more room than this one had."""
        # The record decides. A worker may die just after writing it, or fail to leave one.
        try:
            record = self.store.record(key)
        except OSError as error:
            record, end = None, TrialEnd("error", f"Its record cannot be read: {error}")
        if record and not record.removed:
            self._finish(record)
            return
        kind, detail, node = end
        if kind == "paused":
            self.budget.paused.add(key)
            self.schedule.retry(key)
            return
        if kind == "recorded":
            kind, detail = "error", "The worker left no record. Is the store shared with its node?"
        elif kind == "damaged":
            self._repair(detail)
            detail = f"Its input {detail} keeps failing its checksum. Is the disk full?"
        self._faults[key, kind] += not excused
        if self._faults[key, kind] < _TRIES[kind]:
            self.schedule.retry(key)
            return
        step, error_text = self.schedule.graph.steps.get(key), redact(detail).strip()
        description = step.description if step else None
        record = Record(key=key, step=description, status="failed", error=error_text, node=node)
        with suppress(OSError):  # The store itself may be what failed.
            self.store.put(record)
        self.schedule.finish(record)

    def _finish(self, record: Record) -> None:
        """A removed model that comes out otherwise, as on other hardware, is measured again."""
        removed = self.schedule.records.get(record.key)
        self.schedule.finish(record)
        if removed and removed.files != record.files:
            stale = measurements_of(record.key, self.schedule.graph.steps.values())
            for key in stale:
                self.store.void(key)
            self.schedule.revise(dict.fromkeys(stale))

    def _repair(self, key: str) -> None:
        step = self.schedule.graph.steps.get(key)
        if step is None:  # A part, which its step's next trial makes again.
            self.store.void(key)
        elif key in self.schedule.records:
            self.store.void(key)
            record = self.ingest.write(step, self.store) if step.on_driver else None
            self.schedule.revise({key: record})
