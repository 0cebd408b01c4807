"""Finding images that are flipped, rotated, cropped, resized or brightened copies of others.

The centre of each candidate is reduced to a small grey grid. Each query gives such a grid for many
crops, flips and rotations, and is matched by correlation. Some data sets are full of images that
look alike, so a match counts only if it is also far closer than the query's other neighbours.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import Image

from adaptation.images.pixels import THUMBNAIL
from adaptation.progress import counting

VERSION = 1  # Results are cached under it. Raise it when they change.
_GRID = 10
_MIDDLE = 0.64  # The fraction of a candidate's side that lies within any crop of 82% or more.
_WIDTHS = _MIDDLE * 1.08 ** np.arange(-3, 4)
_SHIFTS = np.linspace(-0.12, 0.12, 7)
_ANGLES = (-14, -7, 7, 14)
# Distances are one less the correlation.
_NEAR, _ROUNDING = 0.05, 1e-5
_RATIO, _REFERENCE_RANK = 0.2, 8


def near_copies(queries: np.ndarray, candidates: Iterable[np.ndarray]) -> list[int]:
    """Return, for each query, the index of the candidate that it is a copy of, or -1.

    Both are thumbnails, and `candidates` come in chunks.
    """
    middles = [_grids(chunk, _MIDDLE, (0.0,)).reshape(-1, _GRID**2) for chunk in candidates]
    found = []
    with counting("Comparing", len(queries)) as add:
        for start in range(0, len(queries), 16):
            for views in _views(queries[start : start + 16]):
                likeness = np.concatenate([(views @ chunk.T).max(axis=0) for chunk in middles])
                found.append(_clear_match(1 - likeness))
                add(1)
    return found


def _clear_match(distances: np.ndarray) -> int:
    """Return the nearest candidate if it is near, and far nearer than the rest; else -1.

    It is compared with one further down the ranking, as an original may have several copies.
    """
    rank = min(_REFERENCE_RANK, len(distances) // 2)
    least, reference = max(distances.min(), _ROUNDING), np.partition(distances, rank)[rank]
    return int(distances.argmin()) if least < min(_NEAR, _RATIO * reference) else -1


def _views(thumbnails: np.ndarray) -> np.ndarray:
    """Return grids (n, views, cells) of each thumbnail's crops. Central crops are also rotated."""
    mirrored = thumbnails[:, :, ::-1]
    views = [_grids(each, w, tuple(_SHIFTS)) for each in (thumbnails, mirrored) for w in _WIDTHS]
    turned = [np.rot90(each, k, (1, 2)) for each in (thumbnails, mirrored) for k in (1, 2, 3)]
    turned += [_rotated(each, angle) for each in (thumbnails, mirrored) for angle in _ANGLES]
    views += [_grids(each, width, (0.0,)) for each in turned for width in _WIDTHS]
    return np.concatenate(views, axis=1)


def _rotated(thumbnails: np.ndarray, angle: float) -> np.ndarray:
    images = map(Image.fromarray, thumbnails)
    return np.stack([np.asarray(image.rotate(angle, Image.Resampling.BICUBIC)) for image in images])


def _grids(thumbnails: np.ndarray, width: float, shifts: tuple[float, ...]) -> np.ndarray:
    """Return grids (n, crops, cells), each with mean 0 and norm 1, or all 0 if it is flat."""
    weights, count = _cell_weights(width, shifts), len(shifts)
    cells = (weights @ thumbnails.astype(np.float32) @ weights.T).reshape(
        -1, count, _GRID, count, _GRID
    )
    cells = cells.transpose(0, 1, 3, 2, 4).reshape(-1, count**2, _GRID**2)
    cells -= cells.mean(axis=2, keepdims=True)
    lengths = np.linalg.norm(cells, axis=2, keepdims=True)
    return cells / np.where(lengths > _GRID, lengths, np.inf)


@cache
def _cell_weights(width: float, shifts: tuple[float, ...]) -> np.ndarray:
    """Return the weight (shifts x grid, pixels) of each row of pixels in each row of a grid."""
    centres = 0.5 + np.add.outer(shifts, width * ((np.arange(_GRID) + 0.5) / _GRID - 0.5)).ravel()
    offsets = np.subtract.outer(centres, (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
    weights = np.exp(-0.5 * (offsets / (0.5 * width / _GRID)) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
