"""The defaults of a sweep that are lists, or that depend on its data."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from adaptation.settings import Fit, ValueRange
from evaluation.corruptions.sampling import CONDITIONS

BACKBONES = {
    "mobilenet": "mobilenetv3_large_100.ra_in1k",
    "clip": "vit_base_patch32_clip_224.openai",
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_base": "vit_base_patch14_dinov2.lvd142m",
}
HUB_FILES = {  # The repository and the file that have each one's weights.
    label: (f"timm/{name}", f"{'open_clip_' * (label == 'clip')}model.safetensors")
    for label, name in BACKBONES.items()
}
SMALLEST_SIZE, LARGEST_SIZE = 64, 224
ENLARGED = "dinov2"  # The default backbone that also gets small images at the largest size.
LARGE = "dinov2_base"  # The one that is only probed, and always at that size.

_UNEVEN = 3  # From this ratio of the largest class to the smallest, accuracy misleads.
_MUCH_CROPPED = 0.35  # A photograph of 3:2 loses 33% to the crop, and one of 16:9 loses 44%.
_FEW_LONG = 0.05
_MANY_IMAGES = 20_000  # From here on, a third of the images measure a model well enough.


def backbone_entries() -> list[dict[str, str | bool]]:
    return [
        {"name": name, "label": label, **({"probe_only": True} if label == LARGE else {})}
        for label, name in BACKBONES.items()
    ]


def folds_for(images: int) -> int:
    return 5 if images < _MANY_IMAGES else 3


def fit_for(widths: ArrayLike, heights: ArrayLike) -> Fit:
    """Return "crop", unless that would cut much from more than a few images of these sizes."""
    lost = 1 - np.minimum(widths, heights) / np.maximum(widths, heights)
    return "squash" if np.mean(lost > _MUCH_CROPPED) > _FEW_LONG else "crop"


@dataclass(frozen=True)
class DataFacts:
    """What the defaults need to know of a sweep's images.

    `length` is the median number of pixels across the square of a training image. `test_images`
    counts the test set, or one of the `folds` if there are any.
    """

    class_sizes: tuple[int, ...]
    length: int
    test_images: int
    fit: Fit
    value_range: ValueRange
    folds: int | None = None

    @property
    def uneven(self) -> bool:
        return max(self.class_sizes) >= _UNEVEN * min(self.class_sizes)

    @property
    def image_size(self) -> int:
        return min(max(32 * math.ceil(self.length / 32), SMALLEST_SIZE), LARGEST_SIZE)

    @property
    def small(self) -> bool:
        """Whether the largest size is at least twice `image_size`, and so worth trying too."""
        return 2 * self.image_size <= LARGEST_SIZE

    @property
    def corrupted_samples(self) -> int:
        """About one for each test image, and from 4 to 20 for each corruption and severity."""
        return len(CONDITIONS) * min(max(math.ceil(self.test_images / len(CONDITIONS)), 4), 20)

    @property
    def corruption_rate(self) -> float:
        """The corrupted samples for each image under cross-validation.

        It is a power of two, so that adding a few images seldom changes it.
        """
        return 2.0 ** min(round(math.log2(self.corrupted_samples / sum(self.class_sizes))), 6)
