"""Images of more than 8 bits, and the range of their values that is mapped to 0 to 255."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from adaptation.settings import ValueRange

Extent = tuple[float, float]

_OUTLIERS = 0.001  # The fraction of an image's pixels, at each end, that may be dead or hot.
_FEWEST_OUTLIERS = 4
_ODD_IMAGES = 0.01  # The fraction of the images, at each end, that the shared range need not cover.
_MAXIMA = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_FEWEST_LEVELS = 8


@dataclass(frozen=True, eq=False)
class DeepImage:
    """An image's float32 `values` (height, width, 1 or 3), with NaN where it has no data.

    `alpha` is its 8-bit opacity, if it has any. If `inverted`, high values are dark.
    """

    values: np.ndarray
    alpha: np.ndarray | None = None
    inverted: bool = False

    @classmethod
    def of(cls, samples: np.ndarray, inverted: bool = False) -> "DeepImage":
        """Return the image of grey or RGB samples. A second or fourth band is their opacity."""
        bands, alpha = np.atleast_3d(samples), None
        if bands.shape[2] in (2, 4):
            opaque = np.iinfo(bands.dtype).max if bands.dtype.kind in "iu" else 1
            alpha = (255 * (bands[..., -1] / opaque).clip(0, 1)).round().astype(np.uint8)
            bands = bands[..., :-1]
        values = bands.astype(np.float32)
        values[np.isinf(values)] = np.nan
        return cls(values, alpha, inverted)

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    @cached_property
    def extent(self) -> Extent:
        """Its least and greatest values, but for a few outliers."""
        known = self.values[~np.isnan(self.values)]
        if not len(known):
            return 0.0, 0.0
        outliers = max(int(_OUTLIERS * len(known)), _FEWEST_OUTLIERS * self.values.shape[2])
        rank = min(outliers, len(known) // 20)
        known.partition([rank, -1 - rank])
        return float(known[rank]), float(known[-1 - rank])

    def ends(self, value_range: ValueRange) -> Extent:
        """Return the values that become black and white."""
        if not isinstance(value_range, str):
            return value_range
        if value_range == "bit_depth":
            low, high = self.extent
            return (low, high) if low < 0 else (0, next((m for m in _MAXIMA if high <= m), high))
        if self.values.shape[2] == 3:
            return 0, _MAXIMA[-1]
        known = self.values[~np.isnan(self.values)]
        return (known.min(), known.max()) if len(known) else (0, 0)

    def eight_bit(self, value_range: ValueRange) -> Image.Image:
        low, high = self.ends(value_range)
        scaled = (self.values - low) * (255 / (high - low or 1))
        bands = np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)
        bands = 255 - bands if self.inverted else bands
        bands = bands if self.alpha is None else np.dstack([bands, self.alpha])
        return Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)


def shared_range(lows: Sequence[float], highs: Sequence[float]) -> Extent:
    """Return one range for images with these extents.

    It is rounded outwards, so that adding a few images seldom changes it.
    """
    odd = max(int(_ODD_IMAGES * len(lows)), int(len(lows) >= 20))
    low, high = sorted(lows)[odd], sorted(highs)[-1 - odd]
    step = 2.0 ** (math.ceil(math.log2(high - low if high > low else 1)) - 5)
    start = math.floor(low / step) * step
    return start, max(math.ceil(high / step) * step, start + step)


def range_warning(extent: Extent, value_range: ValueRange) -> str:
    """Return a warning if the range leaves little to see of an image with this extent, or ""."""
    if isinstance(value_range, str) or not extent[0] < extent[1]:
        return ""
    low, high = value_range
    shown = min(extent[1], high) - max(extent[0], low)
    if shown >= max((high - low) * _FEWEST_LEVELS / 255, (extent[1] - extent[0]) / 4):
        return ""
    return (
        f"the values are unlike those of most training images, which run from {low:g} to "
        f"{high:g}, so the model sees little of them. Save all images at one bit depth and scale"
    )
