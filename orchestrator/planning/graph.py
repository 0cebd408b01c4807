"""From a sweep and the steps finished so far to its graph of steps. Nothing here has effects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product

from adaptation.methods.protocols import VAT, Protocol
from adaptation.settings import BatchNorm
from orchestrator.planning.search import Candidate, Search, choose
from orchestrator.planning.steps import (
    Attack,
    Corrupted,
    Evaluate,
    Features,
    FineTune,
    Hardware,
    Images,
    ImageSet,
    Interpolate,
    Model,
    Network,
    Probe,
    Scored,
    Step,
    Suite,
    Weights,
    closure,
)
from orchestrator.spec.sweep import Sweep
from orchestrator.store.records import Record


@dataclass(frozen=True)
class Inputs:
    """The steps that bring in weights and images. `sets` starts with validation and test."""

    weights: Weights
    train: Images
    validation: Images
    sets: tuple[tuple[Suite, str, ImageSet], ...]
    attacked: Images | None


@dataclass(frozen=True)
class Run:
    """One protocol with one seed. Until the steps in `awaits` finish, its own are a guess."""

    protocol: Protocol
    seed: int
    probe: Probe | None
    tuned: FineTune | None
    evaluation: Evaluate
    attack: Attack | None
    awaits: tuple[Step, ...]

    @property
    def ends(self) -> tuple[Step, ...]:
        return (self.evaluation, self.attack) if self.attack else (self.evaluation,)


@dataclass(frozen=True)
class Graph:
    """`steps` are settled. `guesses` stand in for the rest, to count the work that is left."""

    runs: list[Run]
    searches: list[Search]
    steps: dict[str, Step]
    guesses: dict[str, Step]
    awaited: dict[str, Step]


def build_graph(sweep: Sweep, inputs: Inputs, records: Mapping[str, Record]) -> Graph:
    return _Builder(sweep, inputs, records).graph()


@dataclass(frozen=True)
class _Choice:
    """A base protocol's settings: those of `step`, which is a guess while anything is awaited."""

    step: Candidate
    awaits: tuple[Step, ...]


class _Builder:
    def __init__(self, sweep: Sweep, inputs: Inputs, records: Mapping[str, Record]) -> None:
        self.sweep, self.inputs, self.records = sweep, inputs, records
        self.searches: list[Search] = []
        self.settled: list[Step] = [Hardware()]
        self.settled += [images for *_, images in inputs.sets if isinstance(images, Corrupted)]
        self.guessed: list[Step] = []

        found = records[Hardware().key].result if Hardware().key in records else {}
        precision = found.get("precision") if sweep.precision == "auto" else sweep.precision
        self.awaits: tuple[Step, ...] = () if precision else (Hardware(),)
        self.network = Network(inputs.weights, precision or "fp32")
        self.train_features = Features(self.network, inputs.train)
        self.validation_features = Features(self.network, inputs.validation)
        self.probed_sets = tuple(
            Scored(suite, images, Features(self.network, images))
            for suite, _, images in inputs.sets
        )
        # A fine-tuned model needs pretrained features only to measure its distortion.
        self.tuned_sets = tuple(
            scored if scored.suite in ("id", "ood") else scored._replace(features=None)
            for scored in self.probed_sets
        )

    def graph(self) -> Graph:
        protocols = self.sweep.grid.expand()
        choices = self._choices(protocols)
        runs = [
            self._run(protocol, seed, choices)
            for seed, protocol in product(self.sweep.grid.seeds, protocols)
        ]
        steps = closure(self.settled)
        guesses = {key: step for key, step in closure(self.guessed).items() if key not in steps}
        awaited = {step.key: step for choice in choices.values() for step in choice.awaits}
        return Graph(runs, self.searches, steps, guesses, awaited)

    def _choices(self, protocols: list[Protocol]) -> dict[str, _Choice]:
        sweep, seed, choices = self.sweep, self.sweep.search.seed, {}
        bases = {protocol.base for protocol in protocols}
        modes = sweep.ft.batchnorm if self.inputs.weights.backbone.has_batchnorm else (None,)
        settings = list(product(sweep.ft.lr, modes))
        if bases - {"FT"}:
            probes = (self._probe(lr, seed) for lr in sweep.lp.lr)
            choices["LP"] = self._search("LP", probes, self.awaits)
        if "FT" in bases:
            tuned = (self._fine_tune(lr, mode, seed) for lr, mode in settings)
            choices["FT"] = self._search("FT", tuned, self.awaits)
        if "LP+FT" in bases:
            probe = self._probe(choices["LP"].step.training.lr, seed)
            tuned = (self._fine_tune(lr, mode, seed, probe) for lr, mode in settings)
            choices["LP+FT"] = self._search("LP+FT", tuned, choices["LP"].awaits)
        return choices

    def _search(self, base: str, steps: Iterable[Candidate], awaits: tuple[Step, ...]) -> _Choice:
        candidates = tuple(steps)
        if len(candidates) == 1:
            return _Choice(candidates[0], awaits)
        if awaits:
            self.guessed += candidates
            return _Choice(candidates[0], awaits)
        self.settled += candidates
        chosen = choose(candidates, self.records, self.sweep.search.metric)
        self.searches.append(Search(base, candidates, chosen))
        return _Choice(chosen, ()) if chosen else _Choice(candidates[0], candidates)

    def _run(self, protocol: Protocol, seed: int, choices: dict[str, _Choice]) -> Run:
        choice, probe, tuned = choices[protocol.base], None, None
        model: Model
        if protocol.probes:
            lr = choices["LP"].step.training.lr
            model = probe = self._probe(lr, seed, protocol.lp_augmentation)
        if isinstance(choice.step, FineTune):
            lr, mode = choice.step.training.lr, choice.step.batchnorm
            model = tuned = self._fine_tune(lr, mode, seed, probe, protocol.ft_augmentation)
        if protocol.interpolates and probe and tuned:
            model = Interpolate(self.network, probe, tuned, self.sweep.wise.weight)
        evaluation = Evaluate(model, self.tuned_sets if tuned else self.probed_sets)
        attack, settings = None, self.sweep.adversarial
        if settings and self.inputs.attacked:
            attack = Attack(model, self.inputs.attacked, settings.radius, settings.steps)
        run = Run(protocol, seed, probe, tuned, evaluation, attack, choice.awaits)
        (self.guessed if run.awaits else self.settled).extend(run.ends)
        return run

    def _probe(self, lr: float, seed: int, name: str | None = None) -> Probe:
        lp = self.sweep.lp
        shared = (self.network, self.inputs.train, self.validation_features, lp.at(lr), seed)
        if name is None or name == VAT:
            return Probe(*shared, self.train_features, self.sweep.vat if name else None)
        views = lp.epochs if lp.views == "all" else min(lp.views, lp.epochs)
        return Probe(*shared, augmentation=getattr(self.sweep.augmentations, name), views=views)

    def _fine_tune(
        self,
        lr: float,
        batchnorm: BatchNorm | None,
        seed: int,
        probe: Probe | None = None,
        name: str | None = None,
    ) -> FineTune:
        augmentation = getattr(self.sweep.augmentations, name) if name else None
        data = (self.inputs.train, self.inputs.validation)
        training = self.sweep.ft.at(lr)
        return FineTune(self.network, *data, training, seed, batchnorm, probe, augmentation)
