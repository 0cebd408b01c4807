"""Small grey grids of a thumbnail's crops, by which images are compared.

A grid is a linear function of the thumbnail, so all the crops of many images take one matrix
product. Both sides of it are held as their low DCT frequencies, which leaves out the mean.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from adaptation.images.pixels import THUMBNAIL

MIDDLE = 0.64  # The fraction of an image's side that lies within any crop of 82% or more.
_CELLS = 10
_SPECTRUM = 14  # A grid is blurred, so it depends on only this many frequencies of a thumbnail.
_FLAT = 10  # A grid with a smaller norm, which is about one grey level a cell, shows nothing.


class Crop(NamedTuple):
    """A square of `width`, as a fraction of the side, that is turned by `angle` degrees."""

    width: float = MIDDLE
    down: float = 0
    right: float = 0
    angle: float = 0


def shifted_crops(widths: np.ndarray, step: float) -> list[Crop]:
    """Return upright crops at every multiple of `step` from the centre that stays in the image."""
    crops = []
    for width in widths:
        reach = int(min((1 - width) / 2 + 0.03, 0.2) / step)
        shifts = step * np.arange(-reach, reach + 1)
        crops += [Crop(width, down, right) for down, right in product(shifts, shifts)]
    return crops


def spectra(thumbnails: np.ndarray) -> np.ndarray:
    """Return the thumbnails' low frequencies (n, coefficients), which `Grids` takes."""
    basis = _basis(THUMBNAIL, _SPECTRUM)
    return (basis @ thumbnails.astype(np.float32) @ basis.T).reshape(len(thumbnails), -1)


class Grids:
    """Computes the grids of some `crops`, with the frequencies up to `detail`."""

    def __init__(self, crops: list[Crop], detail: float) -> None:
        cells = _basis(_CELLS, _CELLS)
        down, across = np.divmod(np.arange(_CELLS**2), _CELLS)
        kept = (down + across > 0) & (np.hypot(down, across) <= detail)
        maps = np.empty((len(crops), kept.sum(), _SPECTRUM**2), np.float32)
        frequencies = np.kron(cells, cells)[kept]
        for own, crop in zip(maps, crops, strict=True):
            own[:] = frequencies @ _cell_weights(crop)
        self._map, self._crops = maps.reshape(-1, _SPECTRUM**2).T, len(crops)
        self._mirror = np.where(across[kept] % 2, -1, 1).astype(np.float32)

    def __call__(self, spectra: np.ndarray) -> np.ndarray:
        """Return grids (n, crops, frequencies), each of norm 1, or all 0 if it is flat."""
        grids = (spectra @ self._map).reshape(len(spectra), self._crops, -1)
        norms = np.sqrt(np.einsum("ncf,ncf->nc", grids, grids))
        grids *= (1 / np.where(norms > _FLAT, norms, np.inf))[..., None]
        return grids

    def with_mirrored(self, grids: np.ndarray) -> np.ndarray:
        """Return grids (n, k, frequencies) followed by their k mirror images."""
        return np.concatenate([grids, grids * self._mirror], axis=1)


@cache
def _basis(length: int, frequencies: int) -> np.ndarray:
    return dct(np.eye(length), norm="ortho", axis=0)[:frequencies].astype(np.float32)


def _cell_weights(crop: Crop) -> np.ndarray:
    """Return the weight (cells, coefficients) of a spectrum's coefficients in each cell."""
    offsets = crop.width * ((np.arange(_CELLS) + 0.5) / _CELLS - 0.5)
    points = np.add.outer(1j * offsets, offsets).ravel() * np.exp(1j * np.radians(crop.angle))

    def along(centres: np.ndarray) -> np.ndarray:
        gaps = np.subtract.outer(centres + 0.5, (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
        weights = np.exp(-0.5 * (gaps * 2 * _CELLS / crop.width).clip(-8, 8) ** 2, dtype=np.float32)
        return weights / weights.sum(axis=1, keepdims=True) @ _basis(THUMBNAIL, _SPECTRUM).T

    vertical, horizontal = along(points.imag + crop.down), along(points.real + crop.right)
    return (vertical[:, :, None] * horizontal[:, None, :]).reshape(_CELLS**2, -1)
