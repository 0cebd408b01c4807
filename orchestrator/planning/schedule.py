"""Choosing which step starts next. When a step finishes, only its dependants are looked at."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile

from adaptation.keys import Step
from orchestrator.planning.decisions import Records, usable
from orchestrator.planning.graph import Planner
from orchestrator.planning.run import Run, RunIdentity
from orchestrator.planning.steps import Evaluate
from orchestrator.store.records import Record

StepFilter = Callable[[Step], bool]
# Finding the leader reads every run, so it waits for this many new results for each record.
_NEW_RESULTS_FRACTION = 0.005


def any_step(step: Step) -> bool:
    return True


class Schedule:
    """Hands out steps whose inputs are done, and rebuilds the graph when a decision is due.

    A step whose files `clean` removed counts as done, until another step needs those files or the
    user asks for it.
    """

    def __init__(self, build: Planner, records: Records) -> None:
        self._build, self.records = build, dict(records)
        self.running: set[str] = set()
        self._alone: str | None = None  # The last step started, if it is exclusive.
        self._asked: set[str] = set()
        self._new_results = 0
        self._find_leader: Callable[[], RunIdentity | None] = lambda: None
        self._leader: RunIdentity | None = None
        self._rebuild()

    def refit_leader(self, find_leader: Callable[[], RunIdentity | None]) -> None:
        """From now on, plan the refit of the run that `find_leader` names as results come."""
        self._find_leader = find_leader
        self._follow_leader()

    def _follow_leader(self) -> None:
        self._new_results = 0
        if (leader := self._find_leader()) != self._leader:
            self._leader = leader
            self._rebuild()

    @property
    def done(self) -> bool:
        return not (self._ready or self.running)

    def ready(self) -> Iterator[Step]:
        """Yield the steps whose inputs are done, the highest priority first."""
        return (self.graph.steps[key] for _, key in self._ready)

    def after(self, record: Record) -> "Schedule":
        """Return the schedule as it would be with this record too."""
        return Schedule(self._build, self.records | {record.key: record})

    def startable(self, allowed: StepFilter = any_step) -> Iterator[Step]:
        """Yield the ready steps that are `allowed`. None overtakes one that waits to run alone."""
        if self._alone not in self.running:
            clear = takewhile(lambda step: not (step.exclusive and self.running), self.ready())
            yield from filter(allowed, clear)

    def start(self, allowed: StepFilter = any_step) -> Step | None:
        if step := next(self.startable(allowed), None):
            self._ready.remove((self._order[step.key], step.key))
            self.running.add(step.key)
            self._alone = step.key if step.exclusive else None
        return step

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
        self._new_results += "metrics" in record.result or record.status != "complete"
        skipped = 0 if self.done else _NEW_RESULTS_FRACTION * len(self.records)
        if self._new_results > skipped:
            self._follow_leader()

    def retry(self, key: str) -> None:
        self.running.discard(key)
        if key in self.graph.steps:
            self._offer(key)

    def revise(self, changes: Mapping[str, Record | None]) -> None:
        """Add or replace records outside of a trial.

        None forgets one, so that its step runs again.
        """
        revised = {**self.records, **changes}
        self.records = {key: record for key, record in revised.items() if record}
        self._rebuild()
        self._follow_leader()

    def ask_for(self, keys: Iterable[str]) -> None:
        """Have these steps done again, if their files were removed."""
        self._asked.update(keys)
        self._rebuild()

    def is_removed(self, key: str) -> bool:
        return key in self.records and self.records[key].removed

    def warnings(self) -> list[str]:
        """Return the warnings of the decisions that have been made."""
        return list(filter(None, (each.warning(self.records) for each in self.graph.decided)))

    def status(self, key: str) -> str:
        if key in self.records and key not in self._wanted:
            return self.records[key].status
        if key in self._blocked:
            return "blocked"
        return "running" if key in self.running else "pending"

    def run_status(self, run: Run) -> str:
        if not run.awaits and all(self.status(end.key) == "complete" for end in run.final_steps):
            return "complete"
        states = {self.status(s.key) for s in run.awaits or (run.clean_eval, *run.final_steps)}
        if states & {"failed", "blocked"}:
            return "failed"
        if "diverged" in states and not run.awaits:
            return "diverged"
        return "skipped" if run.identity in self.graph.skipped else "pending"

    def has_metrics(self, run: Run) -> bool:
        """Return whether a run has any evaluation, and has neither failed nor diverged."""
        healthy = self.run_status(run) not in ("failed", "diverged")
        return healthy and bool(run.metric_steps(self.records))

    def first_complete(self, runs: Iterable[Run]) -> Run:
        """Return the run of the lowest seed, preferring a complete one."""
        return min(runs, key=lambda run: (self.run_status(run) != "complete", run.seed))

    def evaluations_missing_substeps(self) -> set[str]:
        """Return the keys of finished evaluations whose predictions or distances are gone."""
        records, incomplete = self.records, set()
        for run in self.graph.runs:
            gone = self.is_removed(run.model.key) and run.model.key not in self._wanted
            reference = [run.reference] if run.reference and not gone else []
            for evaluation in (run.clean_eval, run.evaluation):
                record = records.get(evaluation.key)
                if record and record.status == "complete":
                    substeps = *evaluation.predictions, *reference
                    incomplete |= {evaluation.key for s in substeps if s.key not in records}
        return incomplete

    def _offer(self, key: str) -> None:
        """Queue a pending step if its inputs are done. Removed inputs are queued in its place."""
        step, records = self.graph.steps[key], self.records
        if self.status(key) != "pending" or not all(usable(records, s.key) for s in step.inputs):
            return
        removed = {needed.key for needed in step.inputs if records[needed.key].removed}
        # A step whose substeps are all done does not need the model's files.
        if not removed or (step.substeps and all(s.key in records for s in step.substeps)):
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
        self.graph = self._build(self.records, self._leader)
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
        """Return a sort key for each step. A step has the priority of the first goal that needs it.

        Within a goal, evaluations go first, as each gives a result, and then the longest chain of
        work.
        """
        steps = self.graph.steps
        goal_index: dict[str, int] = {}
        chain: dict[str, float] = {}
        for index, goal in reversed(list(enumerate(self.graph.goals))):
            goal_index.update({step.key: index for step in goal})
        for key in reversed(steps):
            later = self._dependants[key]
            chain[key] = steps[key].cost + max((chain[other] for other in later), default=0)
            goal_index[key] = min(goal_index[k] for k in (key, *later) if k in goal_index)
        return {
            key: (goal_index[key], not isinstance(steps[key], Evaluate), -chain[key])
            for key in steps
        }
