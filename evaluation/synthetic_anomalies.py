"""The synthetic anomalies of Hendrycks et al. (2019), as stored pixels."""

from collections.abc import Callable, Iterator

import numpy as np

from adaptation.seeding import generator

Shape = tuple[int, ...]


def _gaussian(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0.5, 0.25, shape).clip(0, 1)


def _rademacher(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2, size=shape).astype(float)


def _blobs(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    # The blur runs over the channels too, as in the original.
    smooth = gaussian_filter((rng.random(shape) < 0.7) * 1.0, (0, 1.5, 1.5, 1.5), mode="nearest")
    return np.where(smooth < 0.75, 0, smooth)


SYNTHETIC: dict[str, Callable[[Shape, np.random.Generator], np.ndarray]] = {
    "blobs": _blobs,
    "gaussian": _gaussian,
    "rademacher": _rademacher,
}


def synthesise(name: str, count: int, side: int) -> Iterator[np.ndarray]:
    """Yield `count` synthetic anomalies in uint8 chunks (n, side, side, 3)."""
    rng = generator("anomalies", name)
    for start in range(0, count, 64):
        pixels = SYNTHETIC[name]((min(64, count - start), side, side, 3), rng)
        yield (255 * pixels).round().astype(np.uint8)
