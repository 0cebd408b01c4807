"""Which step starts next. Finishing a step costs only a look at its dependants."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from adaptation.keys import Step
from orchestrator.planning.decisions import usable
from orchestrator.planning.graph import Graph
from orchestrator.planning.runs import Run
from orchestrator.planning.steps import Score
from orchestrator.store.records import Record


class Schedule:
    """Hands out steps whose inputs are done, and rebuilds the graph when a decision is due.

    A step whose files were removed is done, until another needs them or it is asked for.
    """

    def __init__(
        self, build: Callable[[Mapping[str, Record]], Graph], records: Mapping[str, Record]
    ) -> None:
        self._build, self.records = build, dict(records)
        self.running: set[str] = set()
        self._asked: set[str] = set()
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
        if self.is_removed(key):
            self.revise({key: record})
            return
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

    def ask_for(self, keys: Iterable[str]) -> None:
        """Have these steps done again, if their files were removed."""
        self._asked.update(keys)
        self._rebuild()

    def is_removed(self, key: str) -> bool:
        return key in self.records and self.records[key].removed

    def warnings(self) -> list[str]:
        """What the decisions so far have to say."""
        return list(filter(None, (each.warning(self.records) for each in self.graph.decided)))

    def status(self, key: str) -> str:
        if key in self.records and key not in self._wanted:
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

    def hollow_scores(self) -> set[str]:
        """Those that have outlived a part that the tables or an export read."""
        records, hollow = self.records, set()
        for run in self.graph.runs:
            gone = self.is_removed(run.model.key) and run.model.key not in self._wanted
            reference = [run.reference] if run.reference and not gone else []
            for score in (run.preview, run.score):
                record = records.get(score.key)
                # Release 0.1.0's have no parts, and hold their own predictions.
                if (
                    record
                    and record.status == "complete"
                    and "predictions.parquet" not in record.files
                ):
                    parts = *score.predictions, *reference
                    hollow |= {score.key for part in parts if part.key not in records}
        return hollow

    def _offer(self, key: str) -> None:
        step, records = self.graph.steps[key], self.records
        if self.status(key) != "pending" or not all(usable(records, s.key) for s in step.inputs):
            return
        removed = {needed.key for needed in step.inputs if records[needed.key].removed}
        # Once its parts are done, a step has no more use for a model.
        if not removed or (step.parts and all(part.key in records for part in step.parts)):
            insort(self._ready, (self._order[key], key))
            return
        for needed in removed:
            self._want(needed)

    def _want(self, key: str) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            self._offer(key)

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
        self._wanted: set[str] = set()
        for key in self.graph.steps:
            if self.status(key) == "failed":
                self._block(key)
            self._offer(key)
            if key in self._asked and self.is_removed(key):
                self._want(key)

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
