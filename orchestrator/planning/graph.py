"""Building a sweep's graph of steps, given the steps that have finished so far."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from adaptation.keys import Step, upstream_of
from adaptation.methods.protocols import PROBE, Protocol
from adaptation.settings import Precision
from evaluation.metrics.definitions import COSTS
from orchestrator.planning.backbone_runs import BackboneRuns
from orchestrator.planning.candidate_runs import CandidateRuns, RunCache
from orchestrator.planning.decisions import AwaitMetrics, Decision, Records
from orchestrator.planning.ensemble_runs import ensembles_of, probes_first
from orchestrator.planning.inputs import BackboneInputs
from orchestrator.planning.race import Race
from orchestrator.planning.run import DecisionChain, Run, RunIdentity
from orchestrator.planning.run_order import Candidate, CandidateGrid, PlannedRun, RunOrder
from orchestrator.planning.steps import Hardware
from orchestrator.spec.sweep import Sweep


@dataclass(frozen=True)
class Graph:
    """The steps of a sweep, as far as the finished steps determine them.

    Attributes:
        runs: Every run of the grid, and those of the ensembles.
        steps: The steps that are certain to be needed, by key.
        provisional: Guesses at the later steps, which serve only to estimate the work left.
        goals: Lists of steps to work towards, the highest priority first.
        first_answer: The keys of all the steps that the first recommendation needs.
        decided: The decisions that have been made.
        open: The decisions that wait for steps in `steps`.
        skipped: Why a race skips a run, by the run's identity.
        precision: The precision, or None while `auto` is not resolved.
    """

    runs: list[Run]
    steps: dict[str, Step]
    provisional: dict[str, Step]
    goals: list[list[Step]]
    first_answer: set[str]
    decided: list[Decision[Any]]
    open: list[Decision[Any]]
    skipped: dict[RunIdentity, str]
    precision: Precision | None


# Gives the graph for some records, with the refit of the leading run if one is named.
Planner = Callable[[Records, RunIdentity | None], Graph]


def planner(sweep: Sweep, inputs: Sequence[BackboneInputs]) -> Planner:
    """Return the sweep's Planner. `inputs` has one for each backbone."""
    made: RunCache = {}
    return lambda records, leader: _Builder(sweep, inputs, records, made).graph(leader)


class _Builder:
    def __init__(
        self, sweep: Sweep, inputs: Sequence[BackboneInputs], records: Records, made: RunCache
    ) -> None:
        self.sweep, self.preferences, self.records = sweep, sweep.preferences, records
        self.backbones = {
            entry.title: BackboneRuns(sweep, entry, own, records, made)
            for entry, own in zip(sweep.backbones, inputs, strict=True)
        }
        self.candidates: dict[str, CandidateRuns] = dict(self.backbones)
        self.timed: set[str] = set()
        self.first = next(iter(self.backbones.values()))
        self.failed = {key for key, record in records.items() if record.status == "failed"}
        self.weighs_costs = any(name in COSTS for name in self.preferences.named)
        self.goals: list[list[Step]] = [[Hardware()]]
        self.provisional: list[Step] = []
        self.decided: set[int] = set()  # The `id` of each decision.
        self.open: set[int] = set()
        self.awaited_metrics: list[Decision[Any]] = []

    def graph(self, leader: RunIdentity | None) -> Graph:
        protocols = self.sweep.grid.expand()
        order = self._run_order(protocols)
        planned_runs = self._with_ensembles(order) if PROBE in protocols else order.planned_runs
        own = {label: self.sweep.protocols_of(each.entry) for label, each in self.backbones.items()}
        runs = [
            each.run(protocol, seed)
            for seed, each in product(self.sweep.grid.seeds, self.candidates.values())
            for protocol in own.get(each.label, [PROBE])
        ]
        if self.weighs_costs:
            self._time(self.candidates)
        # Its priority is high, so that a budget ends with a model that has seen every image.
        self.goals += [list(run.refit_steps) for run in runs if run.identity == leader]

        first_answer: set[str] = set()
        seen: dict[str, None] = {}
        for planned, certain in planned_runs.items():
            seen[planned.candidate.backbone] = None
            if planned.full:  # Timing stops all other work, so it waits for the first answers.
                self._time(seen)
            self._add(planned, certain)
            first_answer = first_answer or set(upstream_of(chain(*self.goals)))
        self._time(self.candidates)

        full = (each for each, certain in planned_runs.items() if each.full and certain)
        entered = {self._run(each).identity for each in full}
        skipped = {}
        for run in (run for run in runs if run.identity not in entered):
            if measured := run.metric_steps(self.records):  # Perhaps before the sweep was raced.
                self._add_goal(measured, run.depends_on, certain=True)
            if reason := order.dropped.get(Candidate(run.backbone, run.protocol)):
                skipped[run.identity] = reason

        # The tables list steps and searches in the order of the grid, whatever their priority.
        decisions = [each for backbone in self.backbones.values() for each in backbone.decisions]
        needed = upstream_of(chain(*self.goals))
        awaited = chain(*(each.awaits for each in decisions))
        listed = upstream_of(chain(awaited, *(run.final_steps for run in runs)))
        steps = {key: step for key, step in listed.items() if key in needed} | needed
        guessed = upstream_of(self.provisional)
        return Graph(
            runs=runs,
            steps=steps,
            provisional={key: step for key, step in guessed.items() if key not in steps},
            goals=self.goals,
            first_answer=first_answer,
            decided=[each for each in decisions if id(each) in self.decided],
            open=[each for each in decisions if id(each) in self.open] + self.awaited_metrics,
            skipped=skipped,
            precision=None if self.first.depends_on.awaits else self.first.network.precision,
        )

    def _run_order(self, protocols: list[Protocol]) -> RunOrder:
        def priority(protocol: Protocol) -> tuple[bool, float]:
            """Return a sort key: protocols that start with a probe first, and then the cheapest.

            Those seldom score below the probe, so they are likelier to matter.
            """
            stages = self.first.run(protocol, self.sweep.grid.seeds[0]).stages
            return protocol.methods[:1] != PROBE.methods, sum(each.step.cost for each in stages)

        sweep, ordered = self.sweep, sorted(protocols, key=priority)
        labels, seeds = list(self.backbones), len(sweep.grid.seeds)
        probe_only = [entry.title for entry in sweep.backbones if entry.probe_only]
        grid = CandidateGrid(labels, ordered, seeds, self.preferences, sweep.metrics, probe_only)
        if rule := sweep.race_settings:
            efforts = {label: each.inputs.effort for label, each in self.backbones.items()}
            return Race(grid, self._metrics_of, rule.backbones, efforts.__getitem__)
        return RunOrder(grid, self._metrics_of)

    def _with_ensembles(self, order: RunOrder) -> dict[PlannedRun, bool]:
        """Return the order's runs with those of the ensembles, which take no part in a race."""
        backbones = list(self.backbones.values())
        if len(backbones) == 1:
            return order.planned_runs
        found = ensembles_of(backbones, order.ranked) if self.sweep.ensembles else []
        ensembles = [each for each in found if each.label not in self.backbones]
        self.candidates |= {each.label: each for each in ensembles}
        planned = probes_first(backbones, ensembles, self._metrics_of)
        later = product(range(1, len(self.sweep.grid.seeds)), ensembles)
        seeds = {
            PlannedRun(Candidate(each.label, PROBE), index, True): True for index, each in later
        }
        for run, certain in (order.planned_runs | seeds).items():
            # The seeds of a convex probe are the same steps, which wait for the clean evaluation.
            waits = planned.get(run._replace(seed_index=0)) is False
            planned.setdefault(run, certain and not waits)
        return planned

    def _time(self, labels: Iterable[str]) -> None:
        """Add the latencies of these backbones and ensembles as a goal, if they are none yet."""
        if new := [label for label in labels if label not in self.timed]:
            steps = [self.candidates[label].latency for label in new]
            self._add_goal(steps, self.first.depends_on, certain=True)
            self.timed.update(new)

    def _run(self, planned: PlannedRun) -> Run:
        backbone, protocol = planned.candidate
        return self.candidates[backbone].run(protocol, self.sweep.grid.seeds[planned.seed_index])

    def _metrics_of(self, planned: PlannedRun) -> Mapping[str, float] | None:
        """Return a run's metrics: None until it ends, and empty if it failed or diverged."""
        run = self._run(planned)
        ends = run.final_steps if planned.full else (run.clean_eval,)
        needed = run.awaits or ((*ends, run.latency) if self.weighs_costs else ends)
        if self.failed and not self.failed.isdisjoint(upstream_of(needed)):
            return {}
        if run.awaits:
            return None
        if not (waiting := AwaitMetrics(needed)).due(self.records):
            self.awaited_metrics.append(waiting)
            return None
        found = [self.records[step.key] for step in needed]
        if any(record.status == "diverged" for record in found):
            return {}
        return {name: value for each in found for name, value in each.result["metrics"].items()}

    def _add(self, planned: PlannedRun, certain: bool) -> None:
        """Add a run as a goal, with its sets and features, which need not wait for a search."""
        run = self._run(planned)
        steps = run.final_steps if planned.full else (run.clean_eval,)
        if not run.model.weights_used:  # Such a refit costs too little to wait for a winner.
            steps += run.refit_steps
        self._add_goal(steps, run.depends_on, certain)
        for scored in (run.evaluation if planned.full else run.clean_eval).sets if certain else ():
            features = None if self.first.depends_on.awaits else scored.features
            self.goals[-1] += (features or scored.images).stored_in

    def _add_goal(self, steps: Iterable[Step], depends_on: DecisionChain, certain: bool) -> None:
        """Add a goal: the `steps`, or those that their first open decision awaits.

        Steps that are not `certain`, or that lie behind an open decision, are only provisional.
        """
        goal: list[Step] = []
        self.goals.append(goal)
        for index, decision in enumerate(depends_on.decisions):
            settled = certain and index <= depends_on.made
            (goal if settled else self.provisional).extend(decision.awaits)
            if settled:
                (self.decided if index < depends_on.made else self.open).add(id(decision))
        (goal if certain and not depends_on.awaits else self.provisional).extend(steps)
