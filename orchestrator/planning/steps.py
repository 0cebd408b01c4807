"""The steps of a sweep, as frozen values. Equal work has equal keys, so it runs once.

A key hashes the step's kind, its `version` and every field. Nothing that merely names or places
a thing is a field. Raise a kind's `version` whenever its results change.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

from adaptation.augment.augmentations import Augmentation
from adaptation.models.backbones import Backbone
from adaptation.settings import BatchNorm, Precision, Settings, Training, Vat
from evaluation.corruptions import SEVERITIES

Suite = Literal["validation", "id", "ood", "corruption", "anomaly"]
TRAINING_COST = 4  # A training pass over an image, in inference passes.


@dataclass(frozen=True, eq=False)
class Step:
    version: ClassVar[int] = 1
    on_driver: ClassVar[bool] = False
    wants_gpu: ClassVar[bool] = True

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @cached_property
    def key(self) -> str:
        content = json.dumps([self.version, self._fields()], default=_identity, sort_keys=True)
        return f"{self.kind}-{hashlib.sha256(content.encode()).hexdigest()[:20]}"

    @cached_property
    def inputs(self) -> tuple["Step", ...]:
        return tuple({step.key: step for step in _steps_in(self._fields().values())}.values())

    @property
    def cost(self) -> float:
        """Rough work, in images through the backbone. It orders steps and predicts time."""
        return 0

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _identity(value: Step | Settings) -> object:
    return value.key if isinstance(value, Step) else [type(value).__name__, value.model_dump()]


def _steps_in(values: Iterable[object]) -> Iterator[Step]:
    for value in values:
        if isinstance(value, Step):
            yield value
        elif isinstance(value, tuple):
            yield from _steps_in(value)


def closure(roots: Iterable[Step]) -> dict[str, Step]:
    """The roots and all that they need, by key, each after its inputs."""
    found: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.key not in found:
            for needed in step.inputs:
                visit(needed)
            found[step.key] = step

    for root in roots:
        visit(root)
    return found


@dataclass(frozen=True, eq=False)
class Hardware(Step):
    """Describe a worker, and so resolve `precision: auto` once for each output folder."""


@dataclass(frozen=True, eq=False)
class Weights(Step):
    on_driver = True

    backbone: Backbone


@dataclass(frozen=True, eq=False)
class Images(Step):
    """Decode images. `content` hashes their bytes, labels and units. Anomalies have no classes."""

    on_driver = True

    content: str
    count: int
    side: int
    classes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Noise(Step):
    """Synthesise anomalies."""

    on_driver = True

    name: str
    count: int
    side: int


@dataclass(frozen=True, eq=False)
class Corrupted(Step):
    """One corruption of a set, at each severity in turn."""

    wants_gpu = False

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


ImageSet = Images | Noise | Corrupted


class Network(NamedTuple):
    """The pretrained backbone, and the precision that it runs in."""

    weights: Weights
    precision: Precision


@dataclass(frozen=True, eq=False)
class Features(Step):
    """The pretrained backbone's features of a set."""

    network: Network
    images: ImageSet

    @property
    def cost(self) -> float:
        return self.images.count


@dataclass(frozen=True, eq=False)
class Probe(Step):
    """Train a head: on `features` if plain or with VAT, and on `views` if augmented."""

    network: Network
    train: Images
    validation: Features
    training: Training
    seed: int
    features: Features | None = None
    vat: Vat | None = None
    augmentation: Augmentation | None = None
    views: int = 0

    @property
    def cost(self) -> float:
        return self.train.count * (self.views + self.training.epochs / 400)


@dataclass(frozen=True, eq=False)
class FineTune(Step):
    """Train everything, from the head of `probe` or from a random one."""

    network: Network
    train: Images
    validation: Images
    training: Training
    seed: int
    batchnorm: BatchNorm | None
    probe: Probe | None = None
    augmentation: Augmentation | None = None

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.train.count * self.training.epochs + self.validation.count


@dataclass(frozen=True, eq=False)
class Interpolate(Step):
    """Blend a probed model with its fine-tuned successor, which gets the share `weight`."""

    network: Network
    probe: Probe
    tuned: FineTune
    weight: float

    @property
    def cost(self) -> float:
        return self.tuned.validation.count


Model = Probe | FineTune | Interpolate


class Scored(NamedTuple):
    """A set to score on, with its pretrained features where those are needed."""

    suite: Suite
    images: ImageSet
    features: Features | None


@dataclass(frozen=True, eq=False)
class Evaluate(Step):
    """Score a model. The first set is the validation set."""

    model: Model
    sets: tuple[Scored, ...]

    @property
    def cost(self) -> float:
        count = sum(scored.images.count for scored in self.sets)
        return count / 40 if isinstance(self.model, Probe) else count


@dataclass(frozen=True, eq=False)
class Attack(Step):
    """Measure adversarial accuracy."""

    model: Model
    images: Images
    radius: float
    steps: int

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.images.count * (self.steps + 1)
