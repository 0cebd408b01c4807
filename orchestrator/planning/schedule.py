"""Which step starts next. Finishing a step costs only a look at its dependants."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping

from orchestrator.planning.graph import Graph, Run
from orchestrator.planning.steps import Probe, Step, closure
from orchestrator.store.records import Record


class Schedule:
    """Hands out steps whose inputs are done, and rebuilds the graph when a search ends."""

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
        searches = [[step.key for step in search.candidates] for search in self.graph.searches]
        if key in self.graph.awaited:
            rivals = next((keys for keys in searches if key in keys), [key])
            if all(map(self._usable, rivals)):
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

    def _usable(self, key: str) -> bool:
        return key in self.records and self.records[key].status != "failed"

    def _offer(self, key: str) -> None:
        inputs = self.graph.steps[key].inputs
        if self.status(key) == "pending" and all(self._usable(step.key) for step in inputs):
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
        """Searches first, as all else waits for them, and the probe's before the others.

        Then seed by seed, so that an unfinished sweep compares every protocol; and within a
        seed the longest chain of work first, so that no slot idles at the end.
        """
        steps, awaited = self.graph.steps, self.graph.awaited.values()
        stage = dict.fromkeys(steps, 0)
        stage |= dict.fromkeys(closure(awaited), -1)
        stage |= dict.fromkeys(closure(step for step in awaited if isinstance(step, Probe)), -2)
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
