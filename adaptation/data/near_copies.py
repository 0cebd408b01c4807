"""Finding images that are others flipped, turned, cropped, resized or brightened.

Each candidate is reduced to a small grid of greys over its middle. Each query gives such a grid for
many windows, mirrored and turned, and is matched by correlation. Some data sets are full of images
that look alike, so a match counts only if it is also far closer than the query's other neighbours.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import Image

from adaptation.data.images import THUMBNAIL
from adaptation.progress import counting

VERSION = 1  # Results are cached under it. Raise it when they change.
_GRID = 10
_MIDDLE = 0.64  # The share of a candidate's side that any crop of 82% or more holds whole.
_WIDTHS = _MIDDLE * 1.08 ** np.arange(-3, 4)
_SHIFTS = np.linspace(-0.12, 0.12, 7)
_ANGLES = (-14, -7, 7, 14)
# Distances are one less the correlation.
_NEAR, _ROUNDING = 0.05, 1e-5
_RATIO, _RIVAL = 0.2, 8


def near_copies(queries: np.ndarray, candidates: Iterable[np.ndarray]) -> list[int]:
    """For each of the thumbnails `queries`, the number of the candidate that it copies, or -1.

    `candidates` are thumbnails too, in chunks.
    """
    middles = [_grids(chunk, _MIDDLE, (0.0,)).reshape(-1, _GRID**2) for chunk in candidates]
    found = []
    with counting("Comparing", len(queries)) as add:
        for start in range(0, len(queries), 16):
            for views in _views(queries[start : start + 16]):
                likeness = np.concatenate([(views @ chunk.T).max(axis=0) for chunk in middles])
                found.append(_outstanding(1 - likeness))
                add(1)
    return found


def _outstanding(distances: np.ndarray) -> int:
    """The rival is some way down the list, as one original may have several copies."""
    place = min(_RIVAL, len(distances) // 2)
    least, rival = max(distances.min(), _ROUNDING), np.partition(distances, place)[place]
    return int(distances.argmin()) if least < min(_NEAR, _RATIO * rival) else -1


def _views(thumbnails: np.ndarray) -> np.ndarray:
    """(n, views, cells). Windows off the centre are only mirrored; central ones also turn."""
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
    """(n, windows, cells), each with mean 0 and length 1, or all 0 where it is flat."""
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
    """(shifts x grid, pixels): how much of each row of a thumbnail goes into each row of cells."""
    centres = 0.5 + np.add.outer(shifts, width * ((np.arange(_GRID) + 0.5) / _GRID - 0.5)).ravel()
    offsets = np.subtract.outer(centres, (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
    weights = np.exp(-0.5 * (offsets / (0.5 * width / _GRID)) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
