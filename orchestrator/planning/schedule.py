"""Which step starts next. Finishing a step costs only a look at its dependants."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from adaptation.keys import Step, closure
from orchestrator.planning.decisions import usable
from orchestrator.planning.graph import Graph, Run
from orchestrator.store.records import Record


class Schedule:
    """Hands out steps whose inputs are done, and rebuilds the graph when a decision is due."""

    def __init__(
        self, build: Callable[[Mapping[str, Record]], Graph], records: Mapping[str, Record]
    ) -> None:
        self._build, self.records = build, dict(records)
        self.running: set[str] = set()
        self._rebuild()

    @property
    def done(self) -> bool:
        return not (self._ready or self.running)

    def start(self) -> Step | None:
        if not self._ready:
            return None
        _, key = heapq.heappop(self._ready)
        self.running.add(key)
        return self.graph.steps[key]

    def finish(self, record: Record) -> None:
        key = record.key
        self.running.discard(key)
        self.records[key] = record
        if record.status == "failed":
            self._block(key)
            return
        for dependant in self._dependants[key]:
            self._offer(dependant)
        if any(decision.due(self.records) for decision in self.graph.open):
            self._rebuild()

    def retry(self, key: str) -> None:
        self.running.discard(key)
        if key in self.graph.steps:
            self._offer(key)

    def revise(self, changes: Mapping[str, Record | None]) -> None:
        """Put in records that no trial made. None forgets one, so that its step runs again."""
        revised = {**self.records, **changes}
        self.records = {key: record for key, record in revised.items() if record}
        self._rebuild()

    def warnings(self) -> list[str]:
        """What the decisions so far have to say."""
        return list(filter(None, (each.warning(self.records) for each in self.graph.decided)))

    def status(self, key: str) -> str:
        if key in self.records:
            return self.records[key].status
        if key in self._blocked:
            return "blocked"
        return "running" if key in self.running else "pending"

    def run_status(self, run: Run) -> str:
        states = {self.status(step.key) for step in run.awaits or run.ends}
        if states & {"failed", "blocked"}:
            return "failed"
        if run.awaits or states & {"pending", "running"}:
            return "pending"
        return "diverged" if "diverged" in states else "complete"

    def _offer(self, key: str) -> None:
        inputs = self.graph.steps[key].inputs
        if self.status(key) == "pending" and all(usable(self.records, step.key) for step in inputs):
            heapq.heappush(self._ready, (self._order[key], key))

    def _block(self, key: str) -> None:
        for dependant in self._dependants[key]:
            if dependant not in self._blocked:
                self._blocked.add(dependant)
                self._block(dependant)

    def _rebuild(self) -> None:
        self.graph = self._build(self.records)
        self._dependants: dict[str, list[str]] = defaultdict(list)
        for key, step in self.graph.steps.items():
            for needed in step.inputs:
                self._dependants[needed.key].append(key)
        self._order = self._priorities()
        self._blocked: set[str] = set()
        self._ready: list[tuple[tuple[float, ...], str]] = []
        for key in self.graph.steps:
            if self.status(key) == "failed":
                self._block(key)
            self._offer(key)

    def _priorities(self) -> dict[str, tuple[float, ...]]:
        """What decisions await goes first, as all else waits for them: the cheapest one's first.

        Then seed by seed, so that an unfinished sweep compares every protocol; and within a
        seed the longest chain of work first, so that no slot idles at the end.
        """
        steps = self.graph.steps
        stage = dict.fromkeys(steps, math.inf)
        for decision in self.graph.open:
            cost = sum(step.cost for step in decision.awaits)
            stage |= {key: min(stage[key], cost) for key in closure(decision.awaits)}
        seeds = {seed: turn for turn, seed in enumerate({run.seed: 0 for run in self.graph.runs})}
        turn: dict[str, int] = {}
        for run in self.graph.runs:
            turn.update({end.key: seeds[run.seed] for end in run.ends if end.key not in turn})
        chain: dict[str, float] = {}
        for key in reversed(steps):
            later = self._dependants[key]
            chain[key] = steps[key].cost + max((chain[other] for other in later), default=0)
            turn.setdefault(key, min((turn[other] for other in later), default=0))
        return {key: (stage[key], turn[key], -chain[key]) for key in steps}
