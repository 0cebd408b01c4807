"""The steps that measure models: their predictions, metrics and costs, and the hardware used."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

from adaptation.keys import FieldGroup, Step
from adaptation.methods.cross_validation import CrossValidated
from adaptation.methods.model_step import ModelStep
from adaptation.settings import DISTANCES, Anomaly
from adaptation.steps import (
    TRAINING_COST,
    Features,
    Folds,
    ImageSet,
    LabelledSet,
    Network,
    Subgroups,
    Weights,
)

# Candidates are compared on "id". Under cross-validation, "test" is a set that is only reported.
Suite = Literal["validation", "id", "test", "ood", "corruption", "anomaly"]
FOLDED_SUITES = ("id", "corruption")  # Those that may be made of the training images.
REFERENCE_IMAGES = 10_000  # At most. It bounds the time of distances, and an export's size.
# Raise it when calibrating or scoring changes. Unlike a step's `version`, a plan records it, so an
# older plan still finds its own results.
EVALUATION_VERSION = 2


@dataclass(frozen=True, eq=False)
class Hardware(Step):
    """The step that describes a worker, and so resolves `precision: auto` once for each output."""

    kind = "hardware"
    uses_gpu = True


@dataclass(frozen=True, eq=False)
class Latency(Step):
    """The step that times one image through a backbone and a head, and counts their parameters."""

    kind = "latency"
    exclusive = True
    uses_gpu = True

    network: Network
    classes: int


@dataclass(frozen=True, eq=False)
class TotalLatency(Step):
    """The step that adds up the costs of an ensemble's members, which run one after another."""

    kind = "latency"

    members: tuple[Latency, ...]


@dataclass(frozen=True, eq=False)
class ForwardPass(Step):
    """A step that runs a model on a set, with the set's pretrained `features` if it needs them."""

    model: ModelStep
    images: ImageSet
    features: Features | None

    @property
    def cost(self) -> float:
        return self.model.pass_cost(self.images.count)

    @property
    def weights_used(self) -> Weights | None:
        return _weights_used(self.model)


def _weights_used(model: ModelStep) -> Weights | None:
    return model.network.weights if model.changes_backbone else None


def validation_set(model: ModelStep) -> tuple[ImageSet, Features | None]:
    """Return a model's validation images, and their features if it is validated on those."""
    if isinstance(model.validation, Features):
        return model.validation.images, model.validation
    return model.validation, None


@dataclass(frozen=True, eq=False)
class Validate(ForwardPass):
    """The step that measures balanced and worst-group accuracy on the validation set, for a search.

    It is separate from training, so that changing the search's metric trains nothing again.
    """

    kind = "validate"
    omitted_from_key: ClassVar = {"subgroups": None}

    subgroups: Subgroups | None = None

    @classmethod
    def of(cls, model: ModelStep) -> "Validate":
        return cls(model, *validation_set(model), model.validation_subgroups)


@dataclass(frozen=True, eq=False)
class Reference(Step):
    """The step that stores training features for the kNN and Mahalanobis anomaly scores.

    Its `source` is a model that has its own backbone, or else the pretrained features, so that all
    the probes on a backbone share one. With `folds`, it stores each fold's training features.
    """

    kind = "reference"
    omitted_from_key: ClassVar = {"folds": None}

    source: ModelStep | Features
    folds: Folds | None = None

    @classmethod
    def of(cls, model: ModelStep) -> "Reference":
        if isinstance(model, CrossValidated):
            return cls(model.pretrained_features, model.folds)
        return cls(model if model.changes_backbone else model.pretrained_features)

    @property
    def substeps(self) -> tuple[Step, ...]:
        """The training set's features, which a sweep of augmented probes alone has not stored."""
        return self.source.parts if isinstance(self.source, Features) else ()

    @property
    def cost(self) -> float:
        if isinstance(self.source, Features):
            return 0
        return min(self.source.train.count, REFERENCE_IMAGES)

    @cached_property
    def uses_gpu(self) -> bool:
        return not isinstance(self.source, Features)


@dataclass(frozen=True, eq=False)
class Calibrate(ForwardPass):
    """The step that fits the temperature on the validation set, and stores its anomaly scores."""

    kind = "calibrate"
    omitted_from_key: ClassVar = {"reference": None, "evaluation_version": 1}

    evaluation_version: int
    reference: Reference | None = None


@dataclass(frozen=True, eq=False)
class Predict(ForwardPass):
    """The step that stores a model's logits and predictions on a set, and its features' CKA."""

    kind = "predict"
    omitted_from_key: ClassVar = {"reference": None}

    calibration: Calibrate
    reference: Reference | None = None


@dataclass(frozen=True)
class EvaluationSet(FieldGroup):
    """A set to evaluate on, with its pretrained features and its subgroups if needed."""

    omitted_from_key: ClassVar = {"subgroups": None}

    suite: Suite
    images: ImageSet
    features: Features | None
    subgroups: Subgroups | None = None


@dataclass(frozen=True, eq=False)
class Evaluate(Step):
    """The step that turns a model's predictions into metrics. The first set is its validation set.

    The predictions are its substeps. So one trial loads the model once, and predicts only the sets
    that no other evaluation of that model has.
    """

    kind = "evaluate"
    omitted_from_key: ClassVar = {"anomaly": Anomaly(), "evaluation_version": 1}

    model: ModelStep
    sets: tuple[EvaluationSet, ...]
    anomaly: Anomaly
    evaluation_version: int = EVALUATION_VERSION

    @cached_property
    def reference(self) -> Reference | None:
        """The step that stores training features for the kNN and Mahalanobis scores, or None.

        It is planned when the sweep's anomaly score needs it. It is also planned for one frozen
        backbone with OOD or anomaly sets, whose features are already stored, to compare the scores.
        """
        shifted = any(scored.suite in ("ood", "anomaly") for scored in self.sets)
        single = len(self.model.network.members) == 1
        compared = shifted and single and not self.model.changes_backbone
        return Reference.of(self.model) if self.anomaly.score in DISTANCES or compared else None

    @cached_property
    def calibration(self) -> Calibrate:
        """The step that fits the temperature.

        It has no reference, so that corrupted sets are not predicted again for another anomaly
        score.
        """
        own = self.sets[0]
        return Calibrate(self.model, own.images, own.features, self.evaluation_version)

    @cached_property
    def thresholds(self) -> Calibrate:
        """The step that stores the validation set's anomaly scores, which set the thresholds."""
        return replace(self.calibration, reference=self.reference)

    @cached_property
    def predictions(self) -> tuple[Predict, ...]:
        """A Predict step for each set after the validation set."""

        def predict(scored: EvaluationSet) -> Predict:
            reference = None if scored.suite == "corruption" else self.reference
            return Predict(self.model, scored.images, scored.features, self.calibration, reference)

        return tuple(map(predict, self.sets[1:]))

    @property
    def substeps(self) -> tuple[Step, ...]:
        distances = (self.reference, self.thresholds) if self.reference else ()
        return self.calibration, *distances, *self.predictions

    @cached_property
    def cost(self) -> float:
        return sum(part.cost for part in self.substeps)

    @property
    def weights_used(self) -> Weights | None:
        return _weights_used(self.model)


@dataclass(frozen=True, eq=False)
class EvaluateClean(Evaluate):
    """An evaluation without the corrupted sets, for an early result.

    The full one reuses its work.
    """

    kind = "preview"


@dataclass(frozen=True, eq=False)
class Attack(Step):
    """The step that measures adversarial accuracy."""

    kind = "attack"
    backpropagates = True

    model: ModelStep
    images: LabelledSet
    radius: float
    steps: int

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.images.count * (self.steps + 1)

    @property
    def weights_used(self) -> Weights:
        return self.model.network.weights


@dataclass(frozen=True, eq=False)
class Depth(Step):
    """The step that measures prediction depth on `limit` images of each set, the test set first."""

    kind = "depth"

    model: ModelStep
    sets: tuple[EvaluationSet, ...]
    neighbours: int
    limit: int

    @property
    def cost(self) -> float:
        sets = self.model.train, *(scored.images for scored in self.sets)
        return sum(min(images.count, self.limit) for images in sets)

    @property
    def weights_used(self) -> Weights:
        return self.model.network.weights


def measurements_of(model_key: str, steps: Iterable[Step]) -> set[str]:
    """Return the keys of those among `steps` and their substeps that evaluate this model."""
    everything = (each for step in steps for each in (step, *step.substeps))
    return {
        step.key
        for step in everything
        if not isinstance(step, ModelStep)
        and any(needed.key == model_key for needed in step.inputs)
    }
