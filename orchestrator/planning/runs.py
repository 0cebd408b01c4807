"""The steps of each run on one backbone, as far as the decisions so far settle them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from adaptation.keys import Step
from adaptation.methods import METHODS
from adaptation.methods.method import Choice, Setup
from adaptation.methods.model_step import Model
from adaptation.methods.protocols import Protocol, Stage, base_order
from adaptation.settings import DISTANCES
from adaptation.steps import Features, Halves, Images, ImageSet, Network, Subgroups, Weights
from evaluation.analysis.entrants import entrant_name
from orchestrator.planning.decisions import Decision, FastestPrecision, Records, Value
from orchestrator.planning.search import Search, choices
from orchestrator.planning.steps import (
    Attack,
    Depth,
    Latency,
    Preview,
    Reference,
    Score,
    Scored,
    Suite,
    validation_set,
)
from orchestrator.spec.backbones import Entry
from orchestrator.spec.sweep import Sweep


@dataclass(frozen=True)
class Inputs:
    """The steps that bring in a backbone and its images. `sets` start with validation and test.

    `subgroups` are under the places of their sets.
    """

    weights: Weights
    train: Images
    validation: Images
    sets: tuple[tuple[Suite, str, ImageSet], ...]
    attacked: Images | None
    subgroups: Mapping[int, Subgroups] = field(default_factory=dict)
    halves: Halves | None = None


class Trained(NamedTuple):
    """A stage of a run, the settings that the search gave it, and its step."""

    stage: Stage
    choice: Choice
    step: Model


class Basis(NamedTuple):
    """The decisions that some steps rest on, in order. The first `made` of them have been made."""

    decisions: tuple[Decision[Any], ...] = ()
    made: int = 0

    @property
    def awaits(self) -> tuple[Step, ...]:
        return self.decisions[self.made].awaits if self.made < len(self.decisions) else ()


@dataclass(frozen=True)
class Run:
    """One protocol on one backbone with one seed. While it `awaits` steps, its own are a guess.

    `preview` scores it on the clean images. Where that would save nothing, it is the `score`.
    """

    backbone: str
    protocol: Protocol
    seed: int
    stages: tuple[Trained, ...]
    preview: Score
    score: Score
    attack: Attack | None
    depth: Depth | None
    latency: Latency
    basis: Basis

    @property
    def place(self) -> tuple[str, Protocol, int]:
        return self.backbone, self.protocol, self.seed

    @property
    def awaits(self) -> tuple[Step, ...]:
        return self.basis.awaits

    @property
    def model(self) -> Model:
        return self.score.model

    @property
    def reference(self) -> Reference | None:
        """That which its anomaly score goes by, if any."""
        return self.score.reference if self.score.anomaly.score in DISTANCES else None

    @property
    def exported(self) -> tuple[Step, ...]:
        """The steps whose files make up its exported model."""
        return tuple(filter(None, (self.model, *self.model.restored_from, self.reference)))

    @property
    def ends(self) -> tuple[Step, ...]:
        return tuple(filter(None, (self.score, self.attack, self.depth)))

    def measured(self, records: Records) -> tuple[Step, ...]:
        """The steps that hold its figures so far. The first is a score."""

        def complete(step: Step) -> bool:
            return step.key in records and records[step.key].status == "complete"

        if self.awaits or not complete(self.score):
            return (self.preview,) if not self.awaits and complete(self.preview) else ()
        return tuple(filter(complete, self.ends))

    def metrics(self, records: Records) -> dict[str, float]:
        found = (records[step.key].result["metrics"] for step in self.measured(records))
        return {name: value for metrics in found for name, value in metrics.items()}


Made = dict[Hashable, Run]


class Runs:
    """Makes the runs of one backbone. `basis` is what its `network` rests on.

    `made` keeps their steps from one graph of the sweep to the next, as hashing them takes time.
    """

    def __init__(
        self, sweep: Sweep, entry: Entry, inputs: Inputs, records: Records, made: Made
    ) -> None:
        self.sweep, self.label, self.inputs, self.records = sweep, entry.title, inputs, records
        self._methods = {name: sweep.method(name, entry) for name in METHODS}
        self._searched: dict[tuple[str, ...], tuple[Choice, Basis]] = {}
        self._made = made
        if sweep.precision == "auto":
            precision, self.basis = self._settle(FastestPrecision(), Basis())
        else:
            precision, self.basis = sweep.precision, Basis()
        self.network = Network(inputs.weights, precision)
        self.latency = Latency(self.network, len(inputs.train.classes))
        self.sets = tuple(
            Scored(suite, images, Features(self.network, images), inputs.subgroups.get(place))
            for place, (suite, _, images) in enumerate(inputs.sets)
        )
        # A model with a backbone of its own needs pretrained features only to measure distortion.
        self._sets_of_images = tuple(
            scored if scored.suite in ("id", "ood") else replace(scored, features=None)
            for scored in self.sets
        )

    @property
    def decisions(self) -> list[Decision[Any]]:
        """Those that its runs so far rest on, with the searches of shorter protocols first."""
        bases = [self._searched[base][1] for base in sorted(self._searched, key=base_order)]
        return list({id(d): d for basis in (self.basis, *bases) for d in basis.decisions}.values())

    def run(self, protocol: Protocol, seed: int) -> Run:
        searches = [self._search(protocol.methods[: n + 1]) for n in range(len(protocol.stages))]
        chosen = tuple(value for choice, _ in searches for value in choice.values())
        recipe = self.label, protocol, seed, self.network.precision, chosen
        if recipe not in self._made:
            self._made[recipe] = self._run(protocol, seed)
        run, (_, basis) = self._made[recipe], searches[-1]
        too_late = run.score.key in self.records and run.preview.key not in self.records
        return replace(run, preview=run.score if too_late else run.preview, basis=basis)

    def _run(self, protocol: Protocol, seed: int) -> Run:
        """Its steps, which follow from the choices alone."""
        stages = self._stages(protocol.stages, seed)
        model = stages[-1].step
        if protocol.interpolates:
            model = self.sweep.wise.step(stages[-2].step, model)
        _, *sets = self._sets_of_images if model.changes_backbone else self.sets
        validation = Scored("validation", *validation_set(model))
        preview = score = Score(model, (validation, *sets), self.sweep.anomaly)
        clean = tuple(scored for scored in score.sets if scored.suite != "corruption")
        if seed == self.sweep.grid.seeds[0] and len(clean) < len(score.sets):
            preview = Preview(model, clean, self.sweep.anomaly)
        attack, settings = None, self.sweep.adversarial
        if settings and self.inputs.attacked:
            attack = Attack(model, self.inputs.attacked, settings.radius, settings.steps)
        depth = None
        if votes := self.sweep.depth:
            bare = tuple(Scored(scored.suite, scored.images, None) for scored in clean[1:])
            depth = Depth(model, bare, votes.neighbours, votes.limit)
        return Run(
            self.label, protocol, seed, stages, preview, score, attack, depth, self.latency, Basis()
        )

    def _settle(self, decision: Decision[Value], after: Basis) -> tuple[Value, Basis]:
        """Its value, which is a guess while anything is awaited."""
        made = not after.awaits and decision.due(self.records)
        value = decision.decide(self.records) if made else decision.guess
        return value, Basis((*after.decisions, decision), after.made + made)

    def _search(self, base: tuple[str, ...]) -> tuple[Choice, Basis]:
        """The settings of the last stage of `base`, chosen on top of the earlier ones' winners."""
        if base not in self._searched:
            self._searched[base] = self._choose(base)
        return self._searched[base]

    def _choose(self, base: tuple[str, ...]) -> tuple[Choice, Basis]:
        method = self._methods[base[-1]]
        after = self._search(base[:-1])[1] if base[:-1] else self.basis
        space = method.search_space(self.inputs.weights.backbone)
        first, *others = choices(space)
        if not others:
            return first, after

        def train(choice: Choice, seed: int) -> Model:
            earlier = self._stages(tuple(map(Stage, base[:-1])), seed)
            return method.step(self._setup(Stage(base[-1]), seed, earlier), choice)

        plain = "+".join(base)
        name = entrant_name(plain, self.label, several=len(self.sweep.backbones) > 1)
        search = Search(self.label, plain, name, method, space, train, self.sweep.search)
        return self._settle(search if after.awaits else search.widened(self.records), after)

    def _stages(self, stages: tuple[Stage, ...], seed: int) -> tuple[Trained, ...]:
        trained: tuple[Trained, ...] = ()
        base: tuple[str, ...] = ()
        for stage in stages:
            base += (stage.method,)
            choice, _ = self._search(base)
            step = self._methods[stage.method].step(self._setup(stage, seed, trained), choice)
            trained += (Trained(stage, choice, step),)
        return trained

    def _setup(self, stage: Stage, seed: int, earlier: tuple[Trained, ...]) -> Setup:
        augmentation, modifier = stage.augmentation, stage.modifier
        return Setup(
            network=self.network,
            train=self.inputs.train,
            validation=self.inputs.validation,
            seed=seed,
            previous=earlier[-1].step if earlier else None,
            augmentation=getattr(self.sweep.augmentations, augmentation) if augmentation else None,
            modifier=getattr(self.sweep, modifier) if modifier else None,
            halves=self.inputs.halves,
        )
