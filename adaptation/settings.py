"""Settings of the training stages. Importing them does not import torch."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from adaptation.errors import InputError, suggest

Precision = Literal["bf16", "fp32"]
BatchNorm = Literal["train", "frozen"]
ClassWeights = Literal["none", "balanced"]
Fit = Literal["crop", "pad", "squash"]
AnomalyScore = Literal["msp", "max_logit", "energy", "knn", "mahalanobis"]
ANOMALY_SCORES: tuple[str, ...] = get_args(AnomalyScore)
DISTANCES = ("knn", "mahalanobis")  # The scores that need the training images' features.


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise InputError("give the value for black, and then a greater one for white.")
    return ends


# How an image of more than 8 bits becomes one of 8: by the values for black and white, by the
# fewest usual bits that hold its own values, or from its own darkest value to its brightest.
ValueRange = Annotated[
    Annotated[tuple[float, float], AfterValidator(_ascending), Tag("<ends>")]
    | Annotated[Literal["bit_depth", "each_image"], Tag("<rule>")],
    Discriminator(lambda given: "<rule>" if isinstance(given, str) else "<ends>"),
]

Text = Annotated[str, Field(min_length=1)]
BatchSize = Annotated[int, Field(ge=2)]
Fraction = Annotated[float, Field(ge=0, le=1)]

# List types that also accept a single item. `Many` and `AtLeastOne` drop repeats.
Item = TypeVar("Item")
_LISTED = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
_DISTINCT = AfterValidator(lambda items: tuple(dict.fromkeys(items)))
Listed = Annotated[tuple[Item, ...], _LISTED]
Many = Annotated[tuple[Item, ...], _LISTED, _DISTINCT]
AtLeastOne = Annotated[tuple[Item, ...], Field(min_length=1), _LISTED, _DISTINCT]
Rates = Annotated[AtLeastOne[PositiveFloat], Field(title="learning rate")]


class Settings(BaseModel):
    """An immutable group of settings that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    omitted_from_key: ClassVar[Mapping[str, object]] = {}  # Added fields: see `adaptation.keys`.

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Refuse unknown keys, and let a list or a section that is left empty keep its default."""
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        for key in given:
            if key not in fields:
                raise InputError(f'unknown key "{key}". {suggest(key, fields)}')
        return {
            key: value
            for key, value in given.items()
            if value is not None or not isinstance(fields[key].default, tuple | Settings)
        }


class Optimisation(Settings):
    """The settings of a training stage, except for its learning rate.

    `warmup` is the fraction of the steps over which the rate rises, before its `schedule` begins.
    In a sweep on uneven classes, the default of `class_weights` is "balanced".
    """

    omitted_from_key: ClassVar = {"class_weights": "none", "warmup": 0}

    epochs: PositiveInt
    batch_size: BatchSize
    optimizer: Literal["sgd", "adamw"] = "sgd"
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    nesterov: bool = True
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    class_weights: ClassWeights = "none"

    def at(self, lr: float) -> "Training":
        return Training(lr=lr, **self.model_dump(include=set(Optimisation.model_fields)))


class Training(Optimisation):
    """The settings of a training stage, with one learning rate."""

    lr: PositiveFloat


class Vat(Settings):
    """The settings of virtual adversarial training.

    `radius` is relative to the mean feature norm.
    """

    radius: NonNegativeFloat = 0.1
    weight: NonNegativeFloat = 1.0
    iterations: PositiveInt = 1


class Anomaly(Settings):
    """Which anomaly `score` to use, and the fraction of validation images that it may flag."""

    score: AnomalyScore = "msp"
    false_alarms: Annotated[float, Field(gt=0, lt=1)] = 0.05
