"""Building the steps of each run on one backbone, as far as the decisions so far allow."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from adaptation.keys import Step
from adaptation.methods import METHODS
from adaptation.methods.method import Params, StageInputs
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol, Stage, base_order
from adaptation.settings import DISTANCES
from adaptation.steps import (
    Features,
    Images,
    ImageSet,
    Network,
    Subgroups,
    ValidationHalves,
    Weights,
)
from evaluation.analysis.candidates import candidate_name
from orchestrator.planning.decisions import Decision, FastestPrecision, Records, Value
from orchestrator.planning.search import Search, param_grid
from orchestrator.planning.steps import (
    EVALUATION_VERSION,
    Attack,
    Depth,
    Evaluate,
    EvaluateClean,
    EvaluationSet,
    Latency,
    Reference,
    Suite,
    validation_set,
)
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.spec.sweep import Sweep


@dataclass(frozen=True)
class BackboneInputs:
    """The steps that store a backbone's weights and its images.

    `sets` has (suite, name, step) for validation, test and then the other sets. `subgroups` is
    keyed by position in `sets`. `attacked` is the set for the adversarial attack.
    """

    weights: Weights
    train: Images
    validation: Images
    sets: tuple[tuple[Suite, str, ImageSet], ...]
    attacked: Images | None
    subgroups: Mapping[int, Subgroups] = field(default_factory=dict)
    halves: ValidationHalves | None = None
    evaluation_version: int = EVALUATION_VERSION


class StageStep(NamedTuple):
    """A stage of a run, with the settings that its search chose and the step that trains it."""

    stage: Stage
    params: Params
    step: ModelStep


class DecisionChain(NamedTuple):
    """The decisions that some steps depend on, in order.

    The first `made` of them have been made.
    """

    decisions: tuple[Decision[Any], ...] = ()
    made: int = 0

    @property
    def awaits(self) -> tuple[Step, ...]:
        """The steps that the first open decision waits for, or none if all have been made."""
        return self.decisions[self.made].awaits if self.made < len(self.decisions) else ()


@dataclass(frozen=True)
class Run:
    """One protocol on one backbone with one seed. While it `awaits` steps, its own are provisional.

    `clean_eval` leaves out the corrupted sets. Where that would save nothing, it is the same
    step as `evaluation`.
    """

    backbone: str
    protocol: Protocol
    seed: int
    stages: tuple[StageStep, ...]
    clean_eval: Evaluate
    evaluation: Evaluate
    attack: Attack | None
    depth: Depth | None
    latency: Latency
    depends_on: DecisionChain = field(default_factory=DecisionChain)

    @property
    def identity(self) -> tuple[str, Protocol, int]:
        return self.backbone, self.protocol, self.seed

    @property
    def awaits(self) -> tuple[Step, ...]:
        return self.depends_on.awaits

    @property
    def model(self) -> ModelStep:
        return self.evaluation.model

    @property
    def reference(self) -> Reference | None:
        """The step that stores the training features that its anomaly score needs, or None."""
        return self.evaluation.reference if self.evaluation.anomaly.score in DISTANCES else None

    @property
    def exported(self) -> tuple[Step, ...]:
        """The steps whose files make up its exported model."""
        return tuple(filter(None, (self.model, *self.model.restored_from, self.reference)))

    @property
    def final_steps(self) -> tuple[Step, ...]:
        return tuple(filter(None, (self.evaluation, self.attack, self.depth)))

    def metric_steps(self, records: Records) -> tuple[Step, ...]:
        """Return the finished steps that hold its metrics.

        The first is its full or clean evaluation.
        """

        def complete(step: Step) -> bool:
            return step.key in records and records[step.key].status == "complete"

        if self.awaits or not complete(self.evaluation):
            return (self.clean_eval,) if not self.awaits and complete(self.clean_eval) else ()
        return tuple(filter(complete, self.final_steps))

    def metrics(self, records: Records) -> dict[str, float]:
        found = (records[step.key].result["metrics"] for step in self.metric_steps(records))
        return {name: value for metrics in found for name, value in metrics.items()}


RunCache = dict[Hashable, Run]


class BackboneRuns:
    """Builds the runs of one backbone. `depends_on` has the decision on its precision, if any.

    `made` caches runs from one graph of the sweep to the next, as hashing their steps takes time.
    """

    def __init__(
        self,
        sweep: Sweep,
        entry: BackboneEntry,
        inputs: BackboneInputs,
        records: Records,
        made: RunCache,
    ) -> None:
        self.sweep, self.label, self.inputs, self.records = sweep, entry.title, inputs, records
        self._methods = {name: sweep.method(name, entry) for name in METHODS}
        self._searched: dict[tuple[str, ...], tuple[Params, DecisionChain]] = {}
        self._made = made
        if sweep.precision == "auto":
            precision, self.depends_on = self._resolve(FastestPrecision(), DecisionChain())
        else:
            precision, self.depends_on = sweep.precision, DecisionChain()
        self.network = Network(inputs.weights, precision)
        self.latency = Latency(self.network, len(inputs.train.classes))
        self.sets = tuple(
            EvaluationSet(suite, images, Features(self.network, images), inputs.subgroups.get(i))
            for i, (suite, _, images) in enumerate(inputs.sets)
        )
        # A model with a backbone of its own needs pretrained features only to measure distortion.
        self._sets_of_images = tuple(
            scored if scored.suite in ("id", "ood") else replace(scored, features=None)
            for scored in self.sets
        )

    @property
    def decisions(self) -> list[Decision[Any]]:
        """The decisions that its runs so far depend on, with shorter protocols' searches first."""
        bases = [self._searched[base][1] for base in sorted(self._searched, key=base_order)]
        chains = self.depends_on, *bases
        return list({id(each): each for chain in chains for each in chain.decisions}.values())

    def run(self, protocol: Protocol, seed: int) -> Run:
        searches = [self._search(protocol.methods[: n + 1]) for n in range(len(protocol.stages))]
        chosen = tuple(value for params, _ in searches for value in params.values())
        recipe = self.label, protocol, seed, self.network.precision, chosen
        if recipe not in self._made:
            self._made[recipe] = self._run(protocol, seed)
        run, (_, depends_on) = self._made[recipe], searches[-1]
        too_late = run.evaluation.key in self.records and run.clean_eval.key not in self.records
        clean_eval = run.evaluation if too_late else run.clean_eval
        return replace(run, clean_eval=clean_eval, depends_on=depends_on)

    def _run(self, protocol: Protocol, seed: int) -> Run:
        """Build a run's steps from the settings that its searches have chosen so far."""
        stages = self._stages(protocol.stages, seed)
        model = stages[-1].step
        if protocol.interpolates:
            model = self.sweep.wise.step(stages[-2].step, model)
        _, *sets = self._sets_of_images if model.changes_backbone else self.sets
        validation = EvaluationSet("validation", *validation_set(model))
        how = self.sweep.anomaly, self.inputs.evaluation_version
        clean_eval = evaluation = Evaluate(model, (validation, *sets), *how)
        clean = tuple(scored for scored in evaluation.sets if scored.suite != "corruption")
        if seed == self.sweep.grid.seeds[0] and len(clean) < len(evaluation.sets):
            clean_eval = EvaluateClean(model, clean, *how)
        attack, settings = None, self.sweep.adversarial
        if settings and self.inputs.attacked:
            attack = Attack(model, self.inputs.attacked, settings.radius, settings.steps)
        depth = None
        if votes := self.sweep.depth:
            bare = tuple(EvaluationSet(scored.suite, scored.images, None) for scored in clean[1:])
            depth = Depth(model, bare, votes.neighbours, votes.limit)
        steps = clean_eval, evaluation, attack, depth, self.latency
        return Run(self.label, protocol, seed, stages, *steps)

    def _resolve(
        self, decision: Decision[Value], after: DecisionChain
    ) -> tuple[Value, DecisionChain]:
        """Return a decision's value, or its placeholder until it is due, and the extended chain."""
        made = not after.awaits and decision.due(self.records)
        value = decision.decide(self.records) if made else decision.placeholder
        return value, DecisionChain((*after.decisions, decision), after.made + made)

    def _search(self, base: tuple[str, ...]) -> tuple[Params, DecisionChain]:
        """Return the best settings for the last stage of `base`, given the earlier stages'."""
        if base not in self._searched:
            self._searched[base] = self._choose(base)
        return self._searched[base]

    def _choose(self, base: tuple[str, ...]) -> tuple[Params, DecisionChain]:
        method = self._methods[base[-1]]
        after = self._search(base[:-1])[1] if base[:-1] else self.depends_on
        space = method.search_space(self.inputs.weights.backbone)
        first, *others = param_grid(space)
        if not others:
            return first, after

        def train(params: Params, seed: int) -> ModelStep:
            earlier = self._stages(tuple(map(Stage, base[:-1])), seed)
            return method.step(self._stage_inputs(Stage(base[-1]), seed, earlier), params)

        plain = "+".join(base)
        name = candidate_name(plain, self.label, several=len(self.sweep.backbones) > 1)
        search = Search(self.label, plain, name, method, space, train, self.sweep.search)
        return self._resolve(search if after.awaits else search.widened(self.records), after)

    def _stages(self, stages: tuple[Stage, ...], seed: int) -> tuple[StageStep, ...]:
        trained: tuple[StageStep, ...] = ()
        base: tuple[str, ...] = ()
        for stage in stages:
            base += (stage.method,)
            params, _ = self._search(base)
            inputs = self._stage_inputs(stage, seed, trained)
            step = self._methods[stage.method].step(inputs, params)
            trained += (StageStep(stage, params, step),)
        return trained

    def _stage_inputs(self, stage: Stage, seed: int, earlier: tuple[StageStep, ...]) -> StageInputs:
        augmentation, modifier = stage.augmentation, stage.modifier
        return StageInputs(
            network=self.network,
            train=self.inputs.train,
            validation=self.inputs.validation,
            seed=seed,
            previous=earlier[-1].step if earlier else None,
            augmentation=getattr(self.sweep.augmentations, augmentation) if augmentation else None,
            modifier=getattr(self.sweep, modifier) if modifier else None,
            halves=self.inputs.halves,
        )
