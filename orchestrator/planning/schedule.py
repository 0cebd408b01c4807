"""Which step starts next. Finishing a step costs only a look at its dependants."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from adaptation.keys import Step
from orchestrator.planning.decisions import usable
from orchestrator.planning.graph import Graph
from orchestrator.planning.runs import Run
from orchestrator.planning.steps import Score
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

    def startable(self, allowed: Callable[[Step], bool] = lambda step: True) -> Iterator[Step]:
        """The steps that are ready and `allowed`, the most pressing first."""
        steps = self.graph.steps
        if not (self.running and any(steps[key].alone for key in self._in_view())):
            yield from filter(allowed, (steps[key] for _, key in self._ready))

    def start(self, allowed: Callable[[Step], bool] = lambda step: True) -> Step | None:
        if step := next(self.startable(allowed), None):
            self._ready.remove((self._order[step.key], step.key))
            self.running.add(step.key)
        return step

    def _in_view(self) -> set[str]:
        """The steps that are running, and the next."""
        return (self.running & self.graph.steps.keys()) | {key for _, key in self._ready[:1]}

    def finish(self, record: Record) -> None:
        key = record.key
        self.running.discard(key)
        self.records[key] = record
        for dependant in self._dependants[key]:
            self._offer(dependant)
        if record.status == "failed" or any(each.due(self.records) for each in self.graph.open):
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
        if not run.awaits and all(self.status(end.key) == "complete" for end in run.ends):
            return "complete"
        states = {self.status(step.key) for step in run.awaits or (run.preview, *run.ends)}
        if states & {"failed", "blocked"}:
            return "failed"
        if "diverged" in states and not run.awaits:
            return "diverged"
        return "skipped" if run.place in self.graph.skipped else "pending"

    def has_figures(self, run: Run) -> bool:
        """Whether it is scored, wholly or in part, and has neither failed nor diverged."""
        sound = self.run_status(run) not in ("failed", "diverged")
        return sound and bool(run.measured(self.records))

    def _offer(self, key: str) -> None:
        inputs = self.graph.steps[key].inputs
        if self.status(key) == "pending" and all(usable(self.records, step.key) for step in inputs):
            insort(self._ready, (self._order[key], key))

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
        """A step is as pressing as the first goal that needs it.

        Within a goal, scores go first, as each is an answer, and then the longest chain of work.
        """
        steps = self.graph.steps
        turn: dict[str, int] = {}
        chain: dict[str, float] = {}
        for index, goal in reversed(list(enumerate(self.graph.goals))):
            turn.update({step.key: index for step in goal})
        for key in reversed(steps):
            later = self._dependants[key]
            chain[key] = steps[key].cost + max((chain[other] for other in later), default=0)
            turn[key] = min(turn[other] for other in (key, *later) if other in turn)
        return {key: (turn[key], not isinstance(steps[key], Score), -chain[key]) for key in steps}
