"""The steps that methods build on: pretrained weights, images, and the features of those."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, starmap
from typing import TYPE_CHECKING, ClassVar, cast

from adaptation.keys import FieldGroup, Step
from adaptation.models.backbones import Backbone, TextTower
from adaptation.settings import Fit, Precision, ValueRange

TRAINING_COST = 4  # A training pass over an image, in inference passes.


@dataclass(frozen=True, eq=False)
class Weights(Step):
    """The step that stores a backbone's pretrained weights."""

    kind = "weights"
    on_driver = True

    backbone: Backbone

    @cached_property
    def stored_in(self) -> tuple["Weights", ...]:
        return tuple(map(Weights, self.backbone.members)) or (self,)


@dataclass(frozen=True, eq=False)
class TextWeights(Step):
    """The step that stores the weights of a backbone's text tower."""

    kind = "weights"
    on_driver = True

    tower: TextTower


@dataclass(frozen=True)
class Network(FieldGroup):
    """The pretrained backbone, and the precision that it runs in."""

    weights: Weights
    precision: Precision

    @property
    def members(self) -> tuple["Network", ...]:
        """The networks of an ensemble, or else this one alone."""
        return tuple(Network(weights, self.precision) for weights in self.weights.stored_in)


class ImageSet(Step):
    """A set of `count` images of `side` px."""

    if TYPE_CHECKING:  # A kind has each as a field or as a property.

        @property
        def count(self) -> int: ...
        @property
        def side(self) -> int: ...

    @property
    def pixel_steps(self) -> tuple["ImageSet", ...]:
        """The steps that store its pixels."""
        return (self,)


@dataclass(frozen=True, eq=False)
class Shard(ImageSet):
    """The step that decodes some images, and stores their pixels and their ids.

    `content` hashes their bytes. `value_range` is None if no image has more than 8 bits.
    """

    kind = "shard"
    on_driver = True

    content: str
    count: int
    side: int
    fit: Fit
    value_range: ValueRange | None


@dataclass(frozen=True, eq=False)
class Images(ImageSet):
    """The step that stores the id, the label and the unit of each image of a set.

    `content` hashes their bytes, labels and units. For anomalies, `classes` is empty. The pixels
    are in `shards`, which other sets share. A set without shards stores its own.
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
    shards: tuple[ImageSet, ...] = field(default=(), compare=False)

    @property
    def pixel_steps(self) -> tuple[ImageSet, ...]:
        return self.shards or (self,)

    @property
    def stored_in(self) -> tuple[Step, ...]:
        return self, *self.shards


@dataclass(frozen=True, eq=False)
class Folds(Step):
    """The step that stores the fold of each unit of the training images.

    `content` hashes them, and `sizes` counts each fold's images.
    """

    kind = "folds"
    on_driver = True

    content: str
    sizes: tuple[int, ...]

    @property
    def count(self) -> int:
        return len(self.sizes)


@dataclass(frozen=True, eq=False)
class Subset(ImageSet):
    """A view of the images of a set that one `fold` holds out, or else of those that it trains on.

    An image that is in no fold is never trained on, so every fold holds it out. Unless `images` is
    the training set, `count` is approximate.
    """

    kind = "subset"

    images: ImageSet
    folds: Folds
    fold: int
    held_out: bool

    @property
    def count(self) -> int:
        held = round(self.images.count * self.folds.sizes[self.fold] / sum(self.folds.sizes))
        return held if self.held_out else self.images.count - held

    @property
    def side(self) -> int:
        return self.images.side

    @property
    def classes(self) -> tuple[str, ...]:
        return cast(Images, self.images).classes

    @property
    def pixel_steps(self) -> tuple[ImageSet, ...]:
        return self.images.pixel_steps

    @property
    def stored_in(self) -> tuple[Step, ...]:
        return *self.images.stored_in, self.folds


LabelledSet = Images | Subset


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
    """The pretrained backbone's features of a set of images.

    They are stored once for each shard and each member of an ensemble, by the steps in `parts`.
    """

    kind = "features"

    network: Network
    images: ImageSet

    @cached_property
    def parts(self) -> tuple["Features", ...]:
        return tuple(starmap(Features, product(self.network.members, self.images.pixel_steps)))

    @property
    def labelled(self) -> LabelledSet:
        """Its images, for the features of a set that has classes."""
        return cast(LabelledSet, self.images)

    @property
    def stored_in(self) -> tuple[Step, ...]:
        if self.images in self.images.pixel_steps:
            return self.parts
        return *self.parts, *self.images.stored_in

    @property
    def cost(self) -> float:
        return self.images.count

    @property
    def weights_used(self) -> Weights:
        return self.network.weights
