"""The seven augmentations: their settings, and the random parameters that they draw.

Parameters are drawn on the host with NumPy, so a seed means the same on every device and the host
never waits for a GPU. The work on pixels is in `operations`, which is imported on first use because
reading a sweep file must not import torch.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from adaptation.settings import Fraction, Settings

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor

Operation = Literal[
    "shear_x", "shear_y", "translate_x", "translate_y", "rotate",
    "posterize", "solarize", "autocontrast", "equalize",
    "brightness", "color", "contrast", "sharpness",
    "identity", "invert",
]  # fmt: skip
OPERATIONS: tuple[Operation, ...] = get_args(Operation)
Operations = Annotated[tuple[Operation, ...], Field(min_length=1)]
Byte = Annotated[int, Field(ge=0, le=255)]


class Round(NamedTuple):
    """One operation for each image of a batch, with its magnitude in torchvision's units."""

    operations: np.ndarray
    magnitudes: np.ndarray


def _round(
    operations: np.ndarray,
    level: np.ndarray | float,
    rng: Generator,
    max_shift: float,
    bits: int = 8,
) -> Round:
    """Return the operations with their `level`, from 0 to 1, turned into a magnitude.

    `max_shift` is the longest translation in pixels, and posterizing at level 0 keeps `bits`.
    """
    signed = level * rng.choice([-1.0, 1.0], len(operations))
    cases = [
        (("shear_x", "shear_y"), 0.3 * signed),
        (("translate_x", "translate_y"), np.trunc(max_shift * signed)),
        (("rotate",), 30 * signed),
        (("brightness", "color", "contrast", "sharpness"), 0.9 * signed),
        (("posterize",), np.round(bits - 4 * level)),
        (("solarize",), 1 - level),
    ]
    chosen = [np.isin(operations, names) for names, _ in cases]
    return Round(operations, np.select(chosen, [magnitude for _, magnitude in cases]))


class Augmentation(Settings):
    """The base class of the augmentations, whose fields are their settings in the sweep file."""

    @abstractmethod
    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        """Augment uint8 images (N, 3, side, side) and their soft targets (N, classes)."""


class _Policy(Augmentation):
    """An augmentation that applies a few randomly drawn operations, one after another."""

    fill: Byte = 0

    @abstractmethod
    def draw(self, count: int, side: int, rng: Generator) -> list[Round]: ...

    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        from adaptation.augment.operations import apply_rounds

        rounds = self.draw(len(images), images.shape[-1], rng)
        return apply_rounds(images, rounds, "nearest", self.fill), targets


class RandAugment(_Policy):
    """RandAugment (Cubuk et al. 2020): `count` random operations at one `magnitude`."""

    count: PositiveInt = 2
    magnitude: Annotated[int, Field(ge=0, le=30)] = 9
    operations: Operations = OPERATIONS[:-1]

    def draw(self, count: int, side: int, rng: Generator) -> list[Round]:
        drawn = rng.choice(self.operations, (self.count, count))
        return [_round(row, self.magnitude / 30, rng, side * 150 / 331) for row in drawn]


class AutoAugment(_Policy):
    """AutoAugment (Cubuk et al. 2019). It skips any operation that is not in `operations`."""

    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet"
    operations: Operations = OPERATIONS

    def draw(self, count: int, side: int, rng: Generator) -> list[Round]:
        from adaptation.augment.operations import learned_policy

        names, chances, levels = learned_policy(self.policy)
        names = np.where(np.isin(names, self.operations), names, "identity")
        chosen = rng.integers(len(names), size=count)
        drawn = np.where(rng.random((count, 2)) < chances[chosen], names[chosen], "identity")
        return [_round(drawn[:, i], levels[chosen, i], rng, side * 150 / 331) for i in range(2)]


class AugMix(Augmentation):
    """AugMix (Hendrycks et al. 2020), without the JSD loss or operations like the corruptions."""

    chains: PositiveInt = 3
    depth: PositiveInt = 3
    severity: Annotated[int, Field(ge=1, le=10)] = 3
    alpha: PositiveFloat = 1.0
    operations: Operations = OPERATIONS[:9]
    fill: Byte = 0

    def draw(self, count: int, side: int, rng: Generator) -> list[Round]:
        """Return the operations of `count` chains.

        Past its random depth, a chain has "identity".
        """
        depths = rng.integers(1, self.depth + 1, count)
        drawn = rng.choice(self.operations, (self.depth, count))
        drawn = np.where(np.arange(self.depth)[:, None] < depths, drawn, "identity")
        return [
            _round(row, rng.integers(self.severity, size=count) / 9, rng, side / 3, bits=4)
            for row in drawn
        ]

    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        from adaptation.augment.operations import apply_rounds, weighted_sum

        images = images.contiguous()  # Once, where each copy below would change the layout again.
        count, side = len(images), images.shape[-1]
        rounds = self.draw(self.chains * count, side, rng)
        chains = apply_rounds(images.repeat(self.chains, 1, 1, 1), rounds, "bilinear", self.fill)
        kept = rng.beta(self.alpha, self.alpha, count)
        chain_weights = rng.dirichlet([self.alpha] * self.chains, count).T * (1 - kept)
        return weighted_sum([images, *chains.split(count)], [kept, *chain_weights]), targets


class CropFlip(Augmentation):
    """Pad by a fraction of the side, crop at random, and flip left to right by chance."""

    padding: Fraction = 0.125
    flip: Fraction = 0.5

    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        from adaptation.augment.operations import crop_flip

        padding = round(self.padding * images.shape[-1])
        corners = rng.integers(2 * padding + 1, size=(len(images), 2))
        return crop_flip(images, padding, corners, rng.random(len(images)) < self.flip), targets


class Cutout(Augmentation):
    """Cutout (DeVries and Taylor 2017), with the square wholly inside the image."""

    size: Fraction = 0.5
    fill: Byte = 128

    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        from adaptation.augment.operations import box_masks

        side = images.shape[-1]
        size = round(self.size * side)
        starts = rng.integers(side - size + 1, size=(len(images), 2))
        return images.masked_fill(box_masks(images, starts, starts + size), self.fill), targets


class MixUp(Augmentation):
    """MixUp (Zhang et al. 2018). Batches come shuffled, so each image mixes with its neighbour."""

    alpha: PositiveFloat = 1.0

    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        from adaptation.augment.operations import mix_targets, weighted_sum

        kept = rng.beta(self.alpha, self.alpha, len(images))
        mixed = weighted_sum([images, images.roll(1, 0)], [kept, 1 - kept])
        return mixed, mix_targets(targets, kept)


class CutMix(Augmentation):
    """CutMix (Yun et al. 2019). Targets follow the box's area after it is clipped to the image."""

    alpha: PositiveFloat = 1.0

    def __call__(self, images: Tensor, targets: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        from adaptation.augment.operations import box_masks, mix_targets

        count, side = len(images), images.shape[-1]
        half = (side / 2 * np.sqrt(1 - rng.beta(self.alpha, self.alpha, (count, 1)))).astype(int)
        centres = rng.integers(side, size=(count, 2))
        starts, stops = (centres - half).clip(0, side), (centres + half).clip(0, side)
        mixed = images.roll(1, 0).where(box_masks(images, starts, stops), images)
        return mixed, mix_targets(targets, 1 - (stops - starts).prod(axis=1) / side**2)


class Augmentations(Settings):
    """Every augmentation, under the name that protocols use."""

    augmix: AugMix = AugMix()
    autoaug: AutoAugment = AutoAugment()
    cropflip: CropFlip = CropFlip()
    cutmix: CutMix = CutMix()
    cutout: Cutout = Cutout()
    mixup: MixUp = MixUp()
    randaug: RandAugment = RandAugment()
