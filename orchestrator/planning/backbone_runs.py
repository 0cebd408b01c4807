"""Building the steps that train each run on one backbone, as far as the decisions so far allow."""

from collections.abc import Hashable
from typing import Any

from adaptation.methods import METHODS
from adaptation.methods.cross_validation import stored_model
from adaptation.methods.ft import Tuning
from adaptation.methods.method import Method, Params, StageInputs
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol, Stage, base_order
from adaptation.steps import Network
from evaluation.analysis.candidates import candidate_name
from orchestrator.planning.candidate_runs import CandidateRuns, RunCache
from orchestrator.planning.decisions import Decision, FastestPrecision, Records, Value
from orchestrator.planning.inputs import BackboneInputs, TrainingSets
from orchestrator.planning.path_search import PathSearch
from orchestrator.planning.run import DecisionChain, StageStep
from orchestrator.planning.search import HALVING, Search, param_grid
from orchestrator.planning.steps import Latency
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.spec.sweep import Sweep

Searched = tuple[Params, DecisionChain]


class BackboneRuns(CandidateRuns):
    """Builds the runs of one backbone. `depends_on` has the decision on its precision, if any."""

    def __init__(
        self,
        sweep: Sweep,
        entry: BackboneEntry,
        inputs: BackboneInputs,
        records: Records,
        made: RunCache,
    ) -> None:
        super().__init__(sweep, (entry.title,), inputs, records, made)
        self.entry = entry
        self._methods = {name: sweep.method(name, entry) for name in METHODS}
        self._searched: dict[tuple[tuple[str, ...], bool], Searched] = {}
        self._trained: dict[Hashable, tuple[StageStep, ...]] = {}
        if sweep.precision == "auto":
            precision, self.depends_on = self._resolve(FastestPrecision(), DecisionChain())
        else:
            precision, self.depends_on = sweep.precision, DecisionChain()
        self.network = Network(inputs.weights, precision)
        self.latency: Latency = Latency(self.network, len(inputs.train.classes))

    @property
    def decisions(self) -> list[Decision[Any]]:
        """The decisions that its runs so far depend on, with shorter protocols' searches first."""
        searches = sorted(self._searched, key=lambda each: base_order(each[0]))
        chains = self.depends_on, *(self._searched[each][1] for each in searches)
        return list({id(each): each for chain in chains for each in chain.decisions}.values())

    def chosen(self, protocol: Protocol) -> tuple[Hashable, DecisionChain]:
        searches = [self._search(protocol.stages[: n + 1]) for n in range(len(protocol.stages))]
        values = tuple(value for params, _ in searches for value in params.values())
        return values, DecisionChain.joined(chain for _, chain in searches)

    def stages(
        self, stages: tuple[Stage, ...], seed: int, sets: TrainingSets
    ) -> tuple[StageStep, ...]:
        if stages and (stages, seed, sets) not in self._trained:
            earlier, last = self.stages(stages[:-1], seed, sets), stages[-1]
            params, _ = self._search(stages)
            step = self._step(self._method(last), last, params, seed, sets, earlier)
            self._trained[stages, seed, sets] = (*earlier, StageStep(last, params, step))
        return self._trained.get((stages, seed, sets), ())

    def _method(self, stage: Stage) -> Method:
        method = self._methods[stage.method]
        return method.for_additions() if stage.addition else method

    def _resolve(
        self, decision: Decision[Value], after: DecisionChain
    ) -> tuple[Value, DecisionChain]:
        """Return a decision's value, or its placeholder until it is due, and the extended chain."""
        made = not after.awaits and decision.due(self.records)
        value = decision.decide(self.records) if made else decision.placeholder
        return value, DecisionChain((*after.decisions, decision), after.made + made)

    def _search(self, stages: tuple[Stage, ...]) -> Searched:
        """Return the best settings for the last of these stages, as chosen without additions.

        An addition gets a search of its own only if the method trains in another way for it.
        """
        method, base = self._method(stages[-1]), tuple(stage.method for stage in stages)
        key = base, method is not self._methods[base[-1]]
        if key not in self._searched:
            self._searched[key] = self._choose(method, tuple(map(Stage, base)))
        return self._searched[key]

    def _choose(self, method: Method, base: tuple[Stage, ...]) -> Searched:
        after = self._search(base[:-1])[1] if base[:-1] else self.depends_on
        plain, settings = str(Protocol(base)), self.sweep.search
        if path := method.path([self._inputs(base[-1], 0, sets, ()) for sets in self._splits]):
            balanced = settings.metric == "balanced_accuracy"
            return self._resolve(PathSearch(self.label, plain, path, balanced), after)
        space = method.search_space(self.inputs.weights.backbone)
        first, *others = param_grid(space)
        if not others:
            return first, after

        def train(params: Params, seed: int) -> ModelStep:
            # Runs take the folds from the first on. Searches take them from the last, so that the
            # images that chose the settings do not also score them.
            sets = self._splits[self.inputs.fold_of(-1 - seed)]
            earlier = self.stages(base[:-1], seed, sets)
            return stored_model(self._step(method, base[-1], params, seed, sets, earlier))

        name = candidate_name(plain, self.label, several=len(self.sweep.backbones) > 1)
        halved = settings.halving and isinstance(method, Tuning) and method.epochs >= HALVING
        search = Search(self.label, plain, name, method, space, train, settings, stop_early=halved)
        search = search if after.awaits else search.widened(self.records)
        params, chain = self._resolve(search, after)
        final = search.final_round({} if after.awaits else self.records)
        return self._resolve(final, chain) if final else (params, chain)

    def _inputs(
        self, stage: Stage, seed: int, sets: TrainingSets, earlier: tuple[StageStep, ...]
    ) -> StageInputs:
        sweep, augmentation, modifier = self.sweep, stage.augmentation, stage.modifier
        return StageInputs(
            network=self.network,
            train=sets.train,
            validation=sets.validation,
            seed=seed,
            previous=earlier[-1].step if earlier else None,
            augmentation=getattr(sweep.augmentations, augmentation) if augmentation else None,
            modifier=getattr(sweep, modifier) if modifier else None,
            halves=self.inputs.halves,
            text_tower=self.inputs.text_tower,
        )

    def _step(
        self,
        method: Method,
        stage: Stage,
        params: Params,
        seed: int,
        sets: TrainingSets,
        earlier: tuple[StageStep, ...],
    ) -> ModelStep:
        def trained_on(sets: TrainingSets) -> ModelStep:
            return method.step(self._inputs(stage, seed, sets, earlier), params)

        step = trained_on(sets)
        return step if earlier or step.weights_used else self._with_all_folds(trained_on, sets)
