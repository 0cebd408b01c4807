"""The steps that methods build on: pretrained weights, images, and the features of those."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from adaptation.keys import FieldGroup, Step
from adaptation.models.backbones import Backbone
from adaptation.settings import Fit, Precision, ValueRange

TRAINING_COST = 4  # A training pass over an image, in inference passes.


@dataclass(frozen=True, eq=False)
class Weights(Step):
    """The step that stores a backbone's pretrained weights."""

    kind = "weights"
    on_driver = True

    backbone: Backbone


@dataclass(frozen=True)
class Network(FieldGroup):
    """The pretrained backbone, and the precision that it runs in."""

    weights: Weights
    precision: Precision


class ImageSet(Step):
    """A step that stores `count` images of `side` px, with their labels and units."""

    if TYPE_CHECKING:  # A kind has each as a field or as a property.

        @property
        def count(self) -> int: ...
        @property
        def side(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Images(ImageSet):
    """The step that decodes and stores a set of images.

    `content` hashes their bytes, labels and units. For anomalies, `classes` is empty.
    `value_range` is None if no image has more than 8 bits.
    """

    kind = "images"
    on_driver = True
    omitted_from_key: ClassVar = {"fit": "crop", "value_range": None}

    content: str
    count: int
    side: int
    classes: tuple[str, ...]
    fit: Fit = "crop"
    value_range: ValueRange | None = None


@dataclass(frozen=True, eq=False)
class Subgroups(Step):
    """The step that stores the subgroup of each image of a set. `content` hashes them.

    It is separate from `Images`, so that changing the subgroups trains and predicts nothing.
    """

    kind = "subgroups"
    on_driver = True

    content: str


@dataclass(frozen=True)
class SubgroupedImages(FieldGroup):
    """Labelled images, with their subgroups if they have any."""

    images: Images
    subgroups: Subgroups | None


@dataclass(frozen=True)
class ValidationHalves(FieldGroup):
    """The validation set in two halves, for a method that fits on held-out images.

    The half `fit` has every class in every subgroup. The `rest` is used to choose the method's
    settings, its temperature and its anomaly threshold.
    """

    fit: SubgroupedImages
    rest: SubgroupedImages


@dataclass(frozen=True, eq=False)
class Features(Step):
    """The step that stores the pretrained backbone's features of a set of images."""

    kind = "features"

    network: Network
    images: ImageSet

    @property
    def cost(self) -> float:
        return self.images.count

    @property
    def weights_used(self) -> Weights:
        return self.network.weights
