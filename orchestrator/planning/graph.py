"""From a sweep and the steps finished so far to its graph of steps."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from adaptation.keys import Step, closure
from adaptation.methods.method import Choice, Setup
from adaptation.methods.model_step import Model
from adaptation.methods.protocols import Protocol, Stage, searched_bases
from adaptation.settings import Precision
from adaptation.steps import Features, Images, ImageSet, Network, Weights
from orchestrator.planning.decisions import Decision, FastestPrecision, Records, Value
from orchestrator.planning.search import Search, choices
from orchestrator.planning.steps import Attack, Hardware, Score, Scored, Suite
from orchestrator.spec.sweep import Sweep

Awaits = tuple[Step, ...]


@dataclass(frozen=True)
class Inputs:
    """The steps that bring in weights and images. `sets` starts with validation and test."""

    weights: Weights
    train: Images
    validation: Images
    sets: tuple[tuple[Suite, str, ImageSet], ...]
    attacked: Images | None


class Trained(NamedTuple):
    """A stage of a run, the settings that the search gave it, and its step."""

    stage: Stage
    choice: Choice
    step: Model


@dataclass(frozen=True)
class Run:
    """One protocol with one seed. Until the steps in `awaits` finish, its own are a guess."""

    protocol: Protocol
    seed: int
    stages: tuple[Trained, ...]
    score: Score
    attack: Attack | None
    awaits: Awaits

    @property
    def model(self) -> Model:
        return self.score.model

    @property
    def ends(self) -> tuple[Step, ...]:
        return (self.score, self.attack) if self.attack else (self.score,)

    def metrics(self, records: Records) -> dict[str, float]:
        """Once it is complete."""
        found = (records[end.key].result["metrics"] for end in self.ends)
        return {name: value for metrics in found for name, value in metrics.items()}


@dataclass(frozen=True)
class Graph:
    """`steps` are settled. `guesses` stand in for the rest, to count the work that is left.

    The `open` decisions await steps that are settled. Those that await guesses are not listed.
    """

    runs: list[Run]
    steps: dict[str, Step]
    guesses: dict[str, Step]
    decided: list[Decision[Any]]
    open: list[Decision[Any]]
    precision: Precision | None


def build_graph(sweep: Sweep, inputs: Inputs, records: Records) -> Graph:
    return _Builder(sweep, inputs, records).graph()


class _Builder:
    def __init__(self, sweep: Sweep, inputs: Inputs, records: Records) -> None:
        self.sweep, self.inputs, self.records = sweep, inputs, records
        self.decided: list[Decision[Any]] = []
        self.open: list[Decision[Any]] = []
        self.settled: list[Step] = [Hardware(), *(images for *_, images in inputs.sets)]
        self.guessed: list[Step] = []
        # By plain protocol: its last stage's settings, and what they await. () is the network.
        self.choices: dict[tuple[str, ...], Choice] = {}
        self.awaits: dict[tuple[str, ...], Awaits] = {(): ()}

        if sweep.precision == "auto":
            precision, self.awaits[()] = self._settle(FastestPrecision(), after=())
        else:
            precision = sweep.precision
        self.network = Network(inputs.weights, precision)
        self.sets_with_features = tuple(
            Scored(suite, images, Features(self.network, images))
            for suite, _, images in inputs.sets
        )
        # A model with a backbone of its own needs pretrained features only to measure distortion.
        self.sets_of_images = tuple(
            scored if scored.suite in ("id", "ood") else Scored(scored.suite, scored.images, None)
            for scored in self.sets_with_features
        )

    def graph(self) -> Graph:
        protocols = self.sweep.grid.expand()
        for base in searched_bases(protocols):
            self.choices[base], self.awaits[base] = self._search(base)
        runs = [
            self._run(protocol, seed)
            for seed, protocol in product(self.sweep.grid.seeds, protocols)
        ]
        steps = closure(self.settled)
        guesses = {key: step for key, step in closure(self.guessed).items() if key not in steps}
        precision = None if self.awaits[()] else self.network.precision
        return Graph(runs, steps, guesses, self.decided, self.open, precision)

    def _settle(self, decision: Decision[Value], after: Awaits) -> tuple[Value, Awaits]:
        """Its value, which is a guess while anything is awaited. It was built on those `after`."""
        if after:
            self.guessed += decision.awaits
            return decision.guess, after
        self.settled += decision.awaits
        if not decision.due(self.records):
            self.open.append(decision)
            return decision.guess, decision.awaits
        self.decided.append(decision)
        return decision.decide(self.records), ()

    def _search(self, base: tuple[str, ...]) -> tuple[Choice, Awaits]:
        """Choose the settings of the last stage of `base`, on top of the earlier ones' winners."""
        method, after = self.sweep.method(base[-1]), self.awaits[base[:-1]]
        space = method.search_space(self.inputs.weights.backbone)
        first, *others = choices(space)
        if not others:
            return first, after

        def train(choice: Choice, seed: int) -> Model:
            earlier = self._stages(tuple(map(Stage, base[:-1])), seed)
            return method.step(self._setup(Stage(base[-1]), seed, earlier), choice)

        search = Search("+".join(base), method, space, train, self.sweep.search)
        return self._settle(search if after else search.widened(self.records), after)

    def _run(self, protocol: Protocol, seed: int) -> Run:
        stages = self._stages(protocol.stages, seed)
        model = stages[-1].step
        if protocol.interpolates:
            model = self.sweep.wise.step(stages[-2].step, model)
        sets = self.sets_of_images if model.changes_backbone else self.sets_with_features
        attack, settings = None, self.sweep.adversarial
        if settings and self.inputs.attacked:
            attack = Attack(model, self.inputs.attacked, settings.radius, settings.steps)
        run = Run(protocol, seed, stages, Score(model, sets), attack, self.awaits[protocol.methods])
        (self.guessed if run.awaits else self.settled).extend(run.ends)
        return run

    def _stages(self, stages: tuple[Stage, ...], seed: int) -> tuple[Trained, ...]:
        trained: tuple[Trained, ...] = ()
        base: tuple[str, ...] = ()
        for stage in stages:
            base += (stage.method,)
            method, choice = self.sweep.method(stage.method), self.choices[base]
            step = method.step(self._setup(stage, seed, trained), choice)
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
        )
