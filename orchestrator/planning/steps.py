"""The steps that measure models, and those that make the sets to measure them on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

from adaptation.keys import Bundle, Step
from adaptation.methods.model_step import Model
from adaptation.settings import DISTANCES, Anomaly
from adaptation.steps import TRAINING_COST, Features, Images, ImageSet, Network, Subgroups, Weights
from evaluation.corruptions import SEVERITIES

Suite = Literal["validation", "id", "ood", "corruption", "anomaly"]
REFERENCE_IMAGES = 10_000  # At most. It bounds the time of distances, and an export's size.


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
        return self.model.pass_cost(self.images.count)

    @property
    def through(self) -> Weights | None:
        return _pass_through(self.model)


def _pass_through(model: Model) -> Weights | None:
    return model.network.weights if model.changes_backbone else None


def validation_set(model: Model) -> tuple[ImageSet, Features | None]:
    if isinstance(model.validation, Features):
        return model.validation.images, model.validation
    return model.validation, None


@dataclass(frozen=True, eq=False)
class Validate(Pass):
    """Judge a model on the validation set class by class, and cell by cell, for a search.

    It is apart from training, so that models which are already stored can be judged too.
    """

    kind = "validate"
    implied: ClassVar = {"subgroups": None}

    subgroups: Subgroups | None = None

    @classmethod
    def of(cls, model: Model) -> "Validate":
        return cls(model, *validation_set(model), model.validation_subgroups)


@dataclass(frozen=True, eq=False)
class Reference(Step):
    """Fit the distances to the training images: by a model's own backbone, or by its `Features`.

    So all the probes on a backbone share one.
    """

    kind = "reference"

    source: Model | Features

    @property
    def parts(self) -> tuple[Step, ...]:
        """Only an augmented probe can have been trained without the features."""
        return (self.source,) if isinstance(self.source, Features) else ()

    @property
    def cost(self) -> float:
        if isinstance(self.source, Features):
            return 0
        return min(self.source.train.count, REFERENCE_IMAGES)


@dataclass(frozen=True, eq=False)
class Calibrate(Pass):
    """On the validation set, fit the temperature and keep the anomaly scores, for thresholds."""

    kind = "calibrate"
    implied: ClassVar = {"reference": None}

    reference: Reference | None = None


@dataclass(frozen=True, eq=False)
class Predict(Pass):
    """Keep a few figures for each image, and how far the set's features have moved."""

    kind = "predict"
    implied: ClassVar = {"reference": None}

    calibration: Calibrate
    reference: Reference | None = None


@dataclass(frozen=True)
class Scored(Bundle):
    """A set to score on, with its pretrained features where those are needed."""

    implied: ClassVar = {"subgroups": None}

    suite: Suite
    images: ImageSet
    features: Features | None
    subgroups: Subgroups | None = None


@dataclass(frozen=True, eq=False)
class Score(Step):
    """Turn a model's predictions into metrics. The first set is its validation set.

    The passes are its parts: one trial loads the model once, and does those that no other score
    of that model has needed yet.
    """

    kind = "evaluate"
    implied: ClassVar = {"anomaly": Anomaly()}

    model: Model
    sets: tuple[Scored, ...]
    anomaly: Anomaly

    @cached_property
    def reference(self) -> Reference | None:
        """There if the sweep's score needs it, or if comparing with it costs no backbone a pass."""
        model, needed = self.model, self.anomaly.score in DISTANCES
        if model.changes_backbone:
            return Reference(model) if needed else None
        compared = any(scored.suite in ("ood", "anomaly") for scored in self.sets)
        return Reference(model.pretrained_features) if needed or compared else None

    @cached_property
    def calibration(self) -> Calibrate:
        """Without the reference, so that the corrupted sets' predictions hold for any score."""
        return Calibrate(self.model, self.sets[0].images, self.sets[0].features)

    @cached_property
    def thresholds(self) -> Calibrate:
        return replace(self.calibration, reference=self.reference)

    @cached_property
    def predictions(self) -> tuple[Predict, ...]:
        """One for each set after the first."""

        def predict(scored: Scored) -> Predict:
            reference = None if scored.suite == "corruption" else self.reference
            return Predict(self.model, scored.images, scored.features, self.calibration, reference)

        return tuple(map(predict, self.sets[1:]))

    @property
    def parts(self) -> tuple[Step, ...]:
        distances = (self.reference, self.thresholds) if self.reference else ()
        return self.calibration, *distances, *self.predictions

    @cached_property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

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


@dataclass(frozen=True, eq=False)
class Depth(Step):
    """Measure prediction depth on `limit` images of each set. The first is the test set."""

    kind = "depth"

    model: Model
    sets: tuple[Scored, ...]
    neighbours: int
    limit: int

    @property
    def cost(self) -> float:
        sets = self.model.train, *(scored.images for scored in self.sets)
        return sum(min(images.count, self.limit) for images in sets)

    @property
    def through(self) -> Weights:
        return self.model.network.weights


def measurements_of(model_key: str, steps: Iterable[Step]) -> set[str]:
    """The keys of those steps, and of their parts, that measure a model."""
    everything = (each for step in steps for each in (step, *step.parts))
    return {
        step.key
        for step in everything
        if not isinstance(step, Model) and any(needed.key == model_key for needed in step.inputs)
    }
