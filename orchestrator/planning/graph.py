"""From a sweep and the steps finished so far to its graph of steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from adaptation.keys import Step, closure
from adaptation.methods.protocols import Protocol
from adaptation.settings import Precision
from evaluation.metrics import COSTS
from orchestrator.planning.decisions import Decision, Records, Sighting
from orchestrator.planning.programme import PROBE, Entrant, Heat, Lineup, Programme
from orchestrator.planning.race import Race
from orchestrator.planning.runs import Basis, Inputs, Made, Run, Runs
from orchestrator.planning.steps import Hardware
from orchestrator.spec.sweep import Sweep


@dataclass(frozen=True)
class Graph:
    """`steps` are settled. `guesses` stand in for the rest, to count the work that is left.

    `goals` has the steps to aim for, the most pressing first, and `urgent` all that the first
    answer needs. The `open` decisions await steps that are settled; those that await guesses are
    not listed. `skipped` says, under a run's place, why a race left it.
    """

    runs: list[Run]
    steps: dict[str, Step]
    guesses: dict[str, Step]
    goals: list[list[Step]]
    urgent: set[str]
    decided: list[Decision[Any]]
    open: list[Decision[Any]]
    skipped: dict[tuple[str, Protocol, int], str]
    precision: Precision | None


def planner(sweep: Sweep, inputs: Sequence[Inputs]) -> Callable[[Records], Graph]:
    """A function that gives the graph for any records. `inputs` has one for each backbone."""
    made: Made = {}
    return lambda records: _Builder(sweep, inputs, records, made).graph()


class _Builder:
    def __init__(
        self, sweep: Sweep, inputs: Sequence[Inputs], records: Records, made: Made
    ) -> None:
        self.sweep, self.aims, self.records = sweep, sweep.aims, records
        self.backbones = {
            entry.title: Runs(sweep, entry, own, records, made)
            for entry, own in zip(sweep.backbones, inputs, strict=True)
        }
        self.first = next(iter(self.backbones.values()))
        self.failed = {key for key, record in records.items() if record.status == "failed"}
        self.weighs_costs = any(name in COSTS for name in self.aims.named)
        self.goals: list[list[Step]] = [[Hardware()]]
        self.guessed: list[Step] = []
        self.decided: set[int] = set()  # Decisions, by their identity.
        self.open: set[int] = set()
        self.sightings: list[Decision[Any]] = []

    def graph(self) -> Graph:
        protocols = self.sweep.grid.expand()
        places = product(self.sweep.grid.seeds, self.backbones.values(), protocols)
        runs = [backbone.run(protocol, seed) for seed, backbone, protocol in places]
        timed = [each.latency for each in self.backbones.values() if self._is_timed(each)]
        self._aim_for(timed, self.first.basis, sure=True)

        programme, before = self._programme(protocols), len(self.goals)
        for heat, sure in programme.heats.items():
            self._enter(heat, sure)
        urgent = set(closure(chain(*self.goals[: before + programme.urgent])))

        entered = {self._run(h).place for h, sure in programme.heats.items() if h.whole and sure}
        skipped = {}
        for run in (run for run in runs if run.place not in entered):
            if measured := run.measured(self.records):  # Perhaps before the sweep was raced.
                self._aim_for(measured, run.basis, sure=True)
            if reason := programme.dropped.get(Entrant(run.backbone, run.protocol)):
                skipped[run.place] = reason

        # The tables list steps and searches in the order of the grid, whatever was most pressing.
        decisions = [each for backbone in self.backbones.values() for each in backbone.decisions]
        needed = closure(chain(*self.goals))
        listed = closure(chain(*(each.awaits for each in decisions), *(run.ends for run in runs)))
        steps = {key: step for key, step in listed.items() if key in needed} | needed
        return Graph(
            runs=runs,
            steps=steps,
            guesses={key: step for key, step in closure(self.guessed).items() if key not in steps},
            goals=self.goals,
            urgent=urgent,
            decided=[each for each in decisions if id(each) in self.decided],
            open=[each for each in decisions if id(each) in self.open] + self.sightings,
            skipped=skipped,
            precision=None if self.first.basis.awaits else self.first.network.precision,
        )

    def _is_timed(self, backbone: Runs) -> bool:
        """An output that was begun without latencies gains them once there is a use for them."""
        test_features = backbone.sets[1].features
        begun = test_features is not None and test_features.key in self.records
        wanted = self.weighs_costs or len(self.backbones) > 1
        return wanted or not begun or backbone.latency.key in self.records

    def _programme(self, protocols: list[Protocol]) -> Programme:
        def turn(protocol: Protocol) -> tuple[bool, float]:
            """First those that build on a probe, and so seldom trail it; then the cheapest."""
            stages = self.first.run(protocol, self.sweep.grid.seeds[0]).stages
            return protocol.methods[:1] != PROBE.methods, sum(each.step.cost for each in stages)

        sweep, ordered = self.sweep, sorted(protocols, key=turn)
        seeds = len(sweep.grid.seeds)
        lineup = Lineup(list(self.backbones), ordered, seeds, self.aims, sweep.metrics)
        if rule := sweep.race_rule:
            return Race(lineup, self._look, rule.backbones)
        return Programme(lineup, self._look)

    def _run(self, heat: Heat) -> Run:
        backbone, protocol = heat.entrant
        return self.backbones[backbone].run(protocol, self.sweep.grid.seeds[heat.turn])

    def _look(self, heat: Heat) -> Mapping[str, float] | None:
        run = self._run(heat)
        ends = run.ends if heat.whole else (run.preview,)
        needed = run.awaits or ((*ends, run.latency) if self.weighs_costs else ends)
        if self.failed and not self.failed.isdisjoint(closure(needed)):
            return {}
        if run.awaits:
            return None
        if not (sighting := Sighting(needed)).due(self.records):
            self.sightings.append(sighting)
            return None
        found = [self.records[step.key] for step in needed]
        if any(record.status == "diverged" for record in found):
            return {}
        return {name: value for each in found for name, value in each.result["metrics"].items()}

    def _enter(self, heat: Heat, sure: bool) -> None:
        """Its images and their features need not wait for its searches."""
        run = self._run(heat)
        self._aim_for(run.ends if heat.whole else (run.preview,), run.basis, sure)
        for scored in (run.score if heat.whole else run.preview).sets if sure else ():
            features = None if self.first.basis.awaits else scored.features
            self.goals[-1].append(features or scored.images)

    def _aim_for(self, steps: Iterable[Step], basis: Basis, sure: bool) -> None:
        """Add a goal: the steps, or what their first open decision awaits."""
        goal: list[Step] = []
        self.goals.append(goal)
        for index, decision in enumerate(basis.decisions):
            settled = sure and index <= basis.made
            (goal if settled else self.guessed).extend(decision.awaits)
            if settled:
                (self.decided if index < basis.made else self.open).add(id(decision))
        (goal if sure and not basis.awaits else self.guessed).extend(steps)
