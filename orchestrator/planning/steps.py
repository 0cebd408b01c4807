"""The steps that measure models, and those that make the sets to measure them on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from adaptation.keys import Bundle, Step
from adaptation.methods.model_step import Model
from adaptation.steps import TRAINING_COST, Features, Images, ImageSet, Network, Weights
from evaluation.corruptions import SEVERITIES

Suite = Literal["validation", "id", "ood", "corruption", "anomaly"]


@dataclass(frozen=True, eq=False)
class Hardware(Step):
    """Describe a worker, and so resolve `precision: auto` once for each output folder."""

    kind = "hardware"


@dataclass(frozen=True, eq=False)
class Latency(Step):
    """Time one image through a backbone and a head for `classes`, and count their parameters."""

    kind = "latency"
    alone = True

    network: Network
    classes: int


@dataclass(frozen=True, eq=False)
class Noise(ImageSet):
    """Synthesise anomalies."""

    kind = "noise"
    on_driver = True

    name: str
    count: int
    side: int


@dataclass(frozen=True, eq=False)
class Corrupted(ImageSet):
    """One corruption of a set, at each severity in turn."""

    kind = "corrupted"

    clean: Images
    name: str

    @property
    def count(self) -> int:
        return self.clean.count * len(SEVERITIES)

    @property
    def side(self) -> int:
        return self.clean.side

    @property
    def cost(self) -> float:
        return self.count / 4


@dataclass(frozen=True, eq=False)
class Sampled(ImageSet):
    """`count` corrupted images in all, spread over a set and over every corruption and severity."""

    kind = "sampled"

    clean: Images
    count: int
    seed: int

    @property
    def side(self) -> int:
        return self.clean.side

    @property
    def cost(self) -> float:
        return self.count / 4


@dataclass(frozen=True, eq=False)
class Pass(Step):
    """A model's pass over a set, with the set's pretrained `features` where those are needed."""

    model: Model
    images: ImageSet
    features: Features | None

    @property
    def cost(self) -> float:
        return _pass_cost(self.model, self.images.count)

    @property
    def through(self) -> Weights | None:
        return _pass_through(self.model)


def _pass_cost(model: Model, count: int) -> float:
    return count if model.changes_backbone else count / 40


def _pass_through(model: Model) -> Weights | None:
    return model.network.weights if model.changes_backbone else None


@dataclass(frozen=True, eq=False)
class Validate(Pass):
    """Judge a model on the validation set with every class counting alike, for a search.

    It is apart from training, so that models which are already stored can be judged too.
    """

    kind = "validate"

    @classmethod
    def of(cls, model: Model) -> "Validate":
        if isinstance(model.validation, Features):
            return cls(model, model.validation.images, model.validation)
        return cls(model, model.validation, None)


@dataclass(frozen=True, eq=False)
class Calibrate(Pass):
    """Fit the temperature and the anomaly threshold, on the validation set."""

    kind = "calibrate"


@dataclass(frozen=True, eq=False)
class Predict(Pass):
    """Keep a few figures for each image, and how far the set's features have moved."""

    kind = "predict"

    calibration: Calibrate


@dataclass(frozen=True)
class Scored(Bundle):
    """A set to score on, with its pretrained features where those are needed."""

    suite: Suite
    images: ImageSet
    features: Features | None


@dataclass(frozen=True, eq=False)
class Score(Step):
    """Turn a model's predictions into metrics. The first set is the validation set.

    The passes are its parts: one trial loads the model once, and does those that no other score
    of that model has needed yet.
    """

    kind = "evaluate"

    model: Model
    sets: tuple[Scored, ...]

    @cached_property
    def calibration(self) -> Calibrate:
        return Calibrate(self.model, self.sets[0].images, self.sets[0].features)

    @cached_property
    def predictions(self) -> tuple[Predict, ...]:
        """One for each set after the first."""
        return tuple(
            Predict(self.model, scored.images, scored.features, self.calibration)
            for scored in self.sets[1:]
        )

    @property
    def parts(self) -> tuple[Step, ...]:
        return self.calibration, *self.predictions

    @property
    def cost(self) -> float:
        return _pass_cost(self.model, sum(scored.images.count for scored in self.sets))

    @property
    def through(self) -> Weights | None:
        return _pass_through(self.model)


@dataclass(frozen=True, eq=False)
class Preview(Score):
    """A score without the corrupted sets, for an early look. The whole score reuses its passes."""

    kind = "preview"


@dataclass(frozen=True, eq=False)
class Attack(Step):
    """Measure adversarial accuracy."""

    kind = "attack"
    backpropagates = True

    model: Model
    images: Images
    radius: float
    steps: int

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.images.count * (self.steps + 1)

    @property
    def through(self) -> Weights:
        return self.model.network.weights
