"""What becomes of a step once its trial ends: recorded, tried again, or given up."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from adaptation.errors import redact
from adaptation.keys import Step
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.budget import Budget
from orchestrator.planning.pace import Pace
from orchestrator.planning.schedule import Schedule
from orchestrator.store.records import Record
from orchestrator.store.store import Store

# Spot machines come and go, so losing a worker is forgiven more often than an error.
_TRIES = {"error": 3, "damaged": 6, "out of memory": 12, "lost": 10}


class TrialEnd(NamedTuple):
    """`detail` is the key of the damaged input, or the text of the error."""

    kind: Literal["recorded", "paused", "damaged", "out of memory", "error", "lost"]
    detail: str = ""
    node: str = ""


class Dispatcher:
    """Stands between the schedule and the trials. `tick` is told what they wait for, if any."""

    def __init__(
        self,
        schedule: Schedule,
        store: Store,
        ingest: Ingest,
        budget: Budget,
        tick: Callable[[str | None], None],
    ) -> None:
        self.schedule, self.store, self.ingest, self.tick = schedule, store, ingest, tick
        self.budget, self.pace, self.finished = budget, Pace(schedule), False
        self.started: set[str] = set()
        self._faults: Counter[tuple[str, str]] = Counter()
        self._larger_shares: dict[str, float] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles its callbacks for a restore that we never ask for.

    def start(self) -> Step | None:
        """The next step. Once there is none and none is running, the dispatcher has `finished`."""
        step = self.budget.start(self.schedule, self.pace)
        self.finished = not self.schedule.running
        return step

    def gpu_share(self, step: Step, usual: float) -> float:
        return self._larger_shares.get(step.key, usual) if step.wants_gpu else 0

    def settle(self, key: str, end: TrialEnd, gpu: float) -> None:
        self.started.discard(key)
        # The record decides. A worker may die just after writing it, or fail to leave one.
        try:
            record = self.store.record(key)
        except OSError as error:
            record, end = None, TrialEnd("error", f"Its record cannot be read: {error}")
        if record:
            self.schedule.finish(record)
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
        elif kind == "out of memory":
            self._larger_shares[key] = min(2 * gpu, 1)
        self._faults[key, kind] += 1
        hopeless = kind == "out of memory" and gpu in (0, 1)
        if self._faults[key, kind] < _TRIES[kind] and not hopeless:
            self.schedule.retry(key)
            return
        step, error_text = self.schedule.graph.steps.get(key), redact(detail).strip()
        description = step.description if step else None
        record = Record(key=key, step=description, status="failed", error=error_text, node=node)
        with suppress(OSError):  # The store itself may be what failed.
            self.store.put(record)
        self.schedule.finish(record)

    def _repair(self, key: str) -> None:
        step = self.schedule.graph.steps.get(key)
        if step is None:  # A part, which its step's next trial makes again.
            self.store.void(key)
        elif key in self.schedule.records:
            self.store.void(key)
            record = self.ingest.write(step, self.store) if step.on_driver else None
            self.schedule.revise({key: record})
