"""The steps that methods build on: pretrained weights, images, and the features of those."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from adaptation.keys import Bundle, Step
from adaptation.models.backbones import Backbone
from adaptation.settings import Fit, Precision

TRAINING_COST = 4  # A training pass over an image, in inference passes.


@dataclass(frozen=True, eq=False)
class Weights(Step):
    kind = "weights"
    on_driver = True

    backbone: Backbone


@dataclass(frozen=True)
class Network(Bundle):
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
    """Decode images. `content` hashes their bytes, labels and units. Anomalies have no classes."""

    kind = "images"
    on_driver = True
    implied: ClassVar = {"fit": "crop"}

    content: str
    count: int
    side: int
    classes: tuple[str, ...]
    fit: Fit = "crop"


@dataclass(frozen=True, eq=False)
class Subgroups(Step):
    """Keep the subgroup of each image of a set. `content` hashes them.

    They are apart from the images, so that a change of subgroups trains and predicts nothing.
    """

    kind = "subgroups"
    on_driver = True

    content: str


@dataclass(frozen=True)
class Grouped(Bundle):
    """Labelled images. A cell is a class within a subgroup, or a class if there are none."""

    images: Images
    subgroups: Subgroups | None


@dataclass(frozen=True)
class Halves(Bundle):
    """The validation set in two, for a method that fits on held-out images.

    `fit` has every cell. The `rest` chooses its settings, its temperature and its threshold.
    """

    fit: Grouped
    rest: Grouped


@dataclass(frozen=True, eq=False)
class Features(Step):
    """The pretrained backbone's features of a set."""

    kind = "features"

    network: Network
    images: ImageSet

    @property
    def cost(self) -> float:
        return self.images.count

    @property
    def through(self) -> Weights:
        return self.network.weights
