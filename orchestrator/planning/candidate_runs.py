"""Building a run from its trained stages: its evaluations, its extra measurements and its refit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache

from adaptation.methods import METHODS
from adaptation.methods.cross_validation import CrossValidated, FoldModel, stored_model
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol, Stage
from adaptation.steps import Features, Network, Subset
from orchestrator.planning.decisions import Records
from orchestrator.planning.inputs import BackboneInputs, TrainingSets
from orchestrator.planning.run import DecisionChain, Run, StageStep
from orchestrator.planning.steps import (
    FOLDED_SUITES,
    Attack,
    Depth,
    Evaluate,
    EvaluateClean,
    EvaluationSet,
    Latency,
    TotalLatency,
    validation_set,
)
from orchestrator.spec.sweep import Sweep

RunCache = dict[Hashable, Run]


class CandidateRuns(ABC):
    """Builds the runs on one `network`, which is a backbone or an ensemble.

    `made` caches runs from one graph of the sweep to the next, as hashing their steps takes time.
    """

    network: Network
    latency: Latency | TotalLatency

    def __init__(
        self,
        sweep: Sweep,
        labels: tuple[str, ...],
        inputs: BackboneInputs,
        records: Records,
        made: RunCache,
    ) -> None:
        self.sweep, self.labels, self.label, self.inputs = sweep, labels, "+".join(labels), inputs
        self.records, self.made = records, made
        self._splits = [
            inputs.split(fold) for fold in range(inputs.folds.count if inputs.folds else 1)
        ]
        self._sets = cache(self._evaluation_sets)

    @abstractmethod
    def chosen(self, protocol: Protocol) -> tuple[Hashable, DecisionChain]:
        """Return all that has been chosen for a protocol so far, and the decisions that do so."""

    @abstractmethod
    def stages(
        self, stages: tuple[Stage, ...], seed: int, sets: TrainingSets
    ) -> tuple[StageStep, ...]:
        """Return the steps that train these stages, with the settings chosen so far."""

    def run(self, protocol: Protocol, seed: int) -> Run:
        chosen, depends_on = self.chosen(protocol)
        recipe = self.label, protocol, seed, self.network.precision, chosen
        if recipe not in self.made:
            self.made[recipe] = self._run(protocol, seed)
        run = self.made[recipe]
        too_late = run.evaluation.key in self.records and run.clean_eval.key not in self.records
        clean_eval = run.evaluation if too_late else run.clean_eval
        return replace(run, clean_eval=clean_eval, depends_on=depends_on)

    def _run(self, protocol: Protocol, seed: int) -> Run:
        inputs, fold = self.inputs, self.inputs.fold_of(seed)
        stages = self.stages(protocol.stages, seed, self._splits[fold])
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
        if (votes := self.sweep.depth) and len(self.network.members) == 1:
            own = (each for each in self._sets(fold, True) if each.suite != "corruption")
            bare = tuple(EvaluationSet(scored.suite, scored.images, None) for scored in own)
            depth = Depth(single, bare, votes.neighbours, votes.limit)
        refit = None
        refit_stages: tuple[StageStep, ...] = ()
        if inputs.refit_on and not any(METHODS[name].needs_halves for name in protocol.methods):
            everything = self._splits[own_fold or 0]._replace(train=inputs.refit_on)
            refit_stages = self.stages(protocol.stages, seed, everything)
            refit = self._final(protocol, refit_stages)
        steps = clean_eval, evaluation, attack, depth, self.latency
        return Run(
            self.label, self.labels, protocol, seed, stages, *steps, own_fold, refit, refit_stages
        )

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

    def _with_all_folds(
        self, trained_on: Callable[[TrainingSets], ModelStep], sets: TrainingSets
    ) -> ModelStep:
        """Return a model that needs only stored features, and so trains all folds in one step."""
        if not isinstance(train := sets.train, Subset):
            return trained_on(sets)
        whole = CrossValidated(tuple(map(trained_on, self._splits)), self.inputs.train, train.folds)
        return FoldModel(whole, train.fold)
