"""Building the steps of each run on one backbone, as far as the decisions so far allow."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import Any

from adaptation.methods import METHODS
from adaptation.methods.cross_validation import CrossValidated, FoldModel, stored_model
from adaptation.methods.method import Params, StageInputs
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol, Stage, base_order
from adaptation.steps import (
    Features,
    Network,
    Subset,
)
from evaluation.analysis.candidates import candidate_name
from orchestrator.planning.decisions import Decision, FastestPrecision, Records, Value
from orchestrator.planning.inputs import BackboneInputs, TrainingSets
from orchestrator.planning.run import DecisionChain, Run, StageStep
from orchestrator.planning.search import Search, param_grid
from orchestrator.planning.steps import (
    FOLDED_SUITES,
    Attack,
    Depth,
    Evaluate,
    EvaluateClean,
    EvaluationSet,
    Latency,
    validation_set,
)
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.spec.sweep import Sweep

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
        self._splits = [
            inputs.split(fold) for fold in range(inputs.folds.count if inputs.folds else 1)
        ]
        self._sets = cache(self._evaluation_sets)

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
        inputs, fold = self.inputs, self.inputs.fold_of(seed)
        stages = self._stages(protocol.stages, seed, self._splits[fold])
        single = self._final(protocol, stages)
        model = stored_model(single)
        own_fold = fold if inputs.folds and model is single else None
        validation = EvaluationSet("validation", *validation_set(model))
        sets = self._sets(own_fold, model.changes_backbone)
        how = self.sweep.anomaly, inputs.evaluation_version
        clean_eval = evaluation = Evaluate(model, (validation, *sets), *how)
        clean = tuple(scored for scored in evaluation.sets if scored.suite != "corruption")
        if seed == self.sweep.grid.seeds[0] and len(clean) < len(evaluation.sets):
            clean_eval = EvaluateClean(model, clean, *how)
        attack, settings = None, self.sweep.adversarial
        if settings and inputs.attacked:
            images = Subset(inputs.attacked, inputs.folds, fold, True) if inputs.folds else None
            attack = Attack(single, images or inputs.attacked, settings.radius, settings.steps)
        depth = None
        if votes := self.sweep.depth:
            own = (each for each in self._sets(fold, True) if each.suite != "corruption")
            bare = tuple(EvaluationSet(scored.suite, scored.images, None) for scored in own)
            depth = Depth(single, bare, votes.neighbours, votes.limit)
        refit = None
        if inputs.refit_on and not any(METHODS[name].needs_halves for name in protocol.methods):
            everything = self._splits[fold]._replace(train=inputs.refit_on)
            refit = self._final(protocol, self._stages(protocol.stages, seed, everything))
        steps = clean_eval, evaluation, attack, depth, self.latency
        return Run(self.label, protocol, seed, stages, *steps, own_fold, refit)

    def _final(self, protocol: Protocol, stages: tuple[StageStep, ...]) -> ModelStep:
        last = stages[-1].step
        return self.sweep.wise.step(stages[-2].step, last) if protocol.interpolates else last

    def _evaluation_sets(self, fold: int | None, own_backbone: bool) -> tuple[EvaluationSet, ...]:
        """Return the sets after the validation set, for a model that is scored on `fold` or all."""
        sets, folds = [], self.inputs.folds
        for index, (suite, _, images) in enumerate(self.inputs.sets[1:], start=1):
            if folds and fold is not None and suite in FOLDED_SUITES:
                images = Subset(images, folds, fold, held_out=True)
            # A model with a backbone of its own needs pretrained features only for its distortion.
            needed = not own_backbone or suite in ("id", "ood")
            features = Features(self.network, images) if needed else None
            sets.append(EvaluationSet(suite, images, features, self.inputs.subgroups.get(index)))
        return tuple(sets)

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
            # Runs take the folds from the first on. Searches take them from the last, so that the
            # images that chose the settings do not also score them.
            sets = self._splits[self.inputs.fold_of(-1 - seed)]
            earlier = self._stages(tuple(map(Stage, base[:-1])), seed, sets)
            return stored_model(self._step(Stage(base[-1]), params, seed, sets, earlier))

        plain = "+".join(base)
        name = candidate_name(plain, self.label, several=len(self.sweep.backbones) > 1)
        search = Search(self.label, plain, name, method, space, train, self.sweep.search)
        return self._resolve(search if after.awaits else search.widened(self.records), after)

    def _stages(
        self, stages: tuple[Stage, ...], seed: int, sets: TrainingSets
    ) -> tuple[StageStep, ...]:
        trained: tuple[StageStep, ...] = ()
        base: tuple[str, ...] = ()
        for stage in stages:
            base += (stage.method,)
            params, _ = self._search(base)
            trained += (StageStep(stage, params, self._step(stage, params, seed, sets, trained)),)
        return trained

    def _step(
        self,
        stage: Stage,
        params: Params,
        seed: int,
        sets: TrainingSets,
        earlier: tuple[StageStep, ...],
    ) -> ModelStep:
        """Return a stage's model. If it needs only stored features, all folds train together."""
        sweep, augmentation, modifier = self.sweep, stage.augmentation, stage.modifier

        def trained_on(sets: TrainingSets) -> ModelStep:
            inputs = StageInputs(
                network=self.network,
                train=sets.train,
                validation=sets.validation,
                seed=seed,
                previous=earlier[-1].step if earlier else None,
                augmentation=getattr(sweep.augmentations, augmentation) if augmentation else None,
                modifier=getattr(sweep, modifier) if modifier else None,
                halves=self.inputs.halves,
            )
            return self._methods[stage.method].step(inputs, params)

        step, train = trained_on(sets), sets.train
        if earlier or step.weights_used or not isinstance(train, Subset):
            return step
        whole = CrossValidated(tuple(map(trained_on, self._splits)), self.inputs.train, train.folds)
        return FoldModel(whole, train.fold)
