"""Finding images that are flipped, rotated, cropped, resized or brightened copies of others.

The distance from one image to another is one less the best correlation between a grid of the
other's centre and a grid of any crop of its own. An index of coarse grids proposes each image's
neighbours, and fine grids measure them. Some data sets are full of images that look alike, so a
neighbour is a copy only if it is also far closer than the other neighbours of both images.
"""

import math
from itertools import chain, product

import numpy as np
from threadpoolctl import threadpool_limits

from adaptation.images.grids import MIDDLE, Crop, Grids, shifted_crops, spectra
from adaptation.images.pixels import in_parallel
from adaptation.progress import counting
from adaptation.seeding import generator

VERSION = 4  # Results are cached under it. Raise it when they change.

_NEAR, _SURE, _ROUNDING = 0.1, 0.05, 1e-4
# By rank, the fraction of that neighbour's distance within which a copy lies. An image may have
# more copies than the first rank, and then only a later one shows how close strangers come.
_RATIOS = {8: 0.4, 30: 0.15}
_NEIGHBOURS, _PER_GRID = 36, 2
_COARSE, _FINE = 5.5, 7.1
_BATCH = 256
_EXHAUSTIVE = 3000  # Up to this many images, the index has one cell.


def near_copies(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs (n, 2) of rows that are near copies, and a mask of the sure ones.

    Images with little detail may match by chance, but hardly ever as closely as a sure pair.
    """
    if len(thumbnails) < 2:
        return np.empty((0, 2), int), np.empty(0, bool)
    batches = np.split(np.arange(len(thumbnails)), range(_BATCH, len(thumbnails), _BATCH))
    search, count = _Search(thumbnails), len(thumbnails)
    others = np.empty((count, _NEIGHBOURS), np.int32)
    distances = np.empty(others.shape, np.float32)

    def measure(rows: np.ndarray) -> int:
        others[rows], distances[rows] = search.neighbours(rows)
        return len(rows)

    with counting("Comparing", count) as add, threadpool_limits(1):
        for done in in_parallel(measure, batches):
            add(sum(done))
    ranked, close = np.sort(distances, axis=1), np.zeros(distances.shape, bool)
    for rank, ratio in _RATIOS.items():
        reference = ranked[:, min(rank, (count - 1) // 2)]
        close |= distances < ratio * np.minimum(reference[:, None], reference[others])
    rows, columns = np.nonzero(close & (distances < _NEAR))
    return np.column_stack([rows, others[rows, columns]]), distances[rows, columns] < _SURE


class _Search:
    """Finds and measures each image's neighbours."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self._thumbnails, (self._coarse, self._fine) = thumbnails, _query_grids()
        self._index = _Index(_centres(thumbnails, _COARSE))
        self._centres = _centres(thumbnails, _FINE)

    def neighbours(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbours (rows, _NEIGHBOURS) of these images, and their distances."""
        own, coarse, fine = spectra(self._thumbnails[rows]), self._coarse, self._fine
        others = self._index.nearest(rows, coarse.with_mirrored(coarse(own)))
        crops_of_each = chain.from_iterable(map(fine, np.array_split(own, len(own) // 48 + 1)))
        pairs = zip(crops_of_each, fine.with_mirrored(self._centres[others]), strict=True)
        likeness = np.stack([(centres @ crops.T).max(axis=1) for crops, centres in pairs])
        distances = 1 - likeness.reshape(len(rows), 2, -1).max(axis=1)
        return others, np.where(others == rows[:, None], 1, distances.clip(_ROUNDING))


def _centres(thumbnails: np.ndarray, detail: float) -> np.ndarray:
    grids, parts = Grids([Crop()], detail), np.array_split(thumbnails, len(thumbnails) // 1024 + 1)
    return np.concatenate([grids(spectra(part))[:, 0] for part in parts])


def _query_grids() -> tuple[Grids, Grids]:
    """Return the coarse and the fine grids of an image's crops, flips and rotations."""

    def grids(widths: np.ndarray, step: float, tilts: tuple[int, ...], detail: float) -> Grids:
        turns = product(widths, (90, 180, 270, *tilts, *(-tilt for tilt in tilts)))
        crops = shifted_crops(widths, step) + [Crop(width, angle=angle) for width, angle in turns]
        return Grids(crops, detail)

    return (
        grids(MIDDLE * 1.18 ** np.arange(-1, 2), 0.085, (11,), _COARSE),
        grids(MIDDLE * 1.12 ** np.arange(-2, 3), 0.05, (7, 14), _FINE),
    )


class _Index:
    """An inverted file of the images' coarse centres: a query searches only its nearest cell."""

    def __init__(self, centres: np.ndarray) -> None:
        count = len(centres)
        cells = 1 if count <= _EXHAUSTIVE else min(count // 400, math.isqrt(count))
        self._centroids = centres[generator("cells").choice(count, cells, replace=False)]
        self._members = self._by_cell(centres)
        self._centres = [centres[rows] for rows in self._members]

    def _by_cell(self, grids: np.ndarray) -> list[np.ndarray]:
        parts = np.array_split(grids, len(grids) // 1024 + 1)
        cells = np.concatenate([(part @ self._centroids.T).argmax(axis=1) for part in parts])
        ends = np.bincount(cells, minlength=len(self._centroids)).cumsum()
        return np.split(cells.argsort(kind="stable"), ends[:-1])

    def nearest(self, rows: np.ndarray, grids: np.ndarray) -> np.ndarray:
        """Return the other images (rows, _NEIGHBOURS) that are nearest to any of each row's grids.

        Where there are too few, a row's own number stands in.
        """
        queries, owners = grids.reshape(-1, grids.shape[2]), rows.repeat(grids.shape[1])
        found = np.tile(owners[:, None], _PER_GRID)
        scores = np.full(found.shape, -np.inf)
        cells = zip(self._by_cell(queries), self._members, self._centres, strict=True)
        for asking, members, centres in cells:
            for part in np.array_split(asking, len(asking) * len(members) // 2**18 + 1):
                likeness, each = queries[part] @ centres.T, np.arange(len(part))
                for rank in range(min(_PER_GRID, len(members))):
                    best = likeness.argmax(axis=1)
                    found[part, rank], scores[part, rank] = members[best], likeness[each, best]
                    likeness[each, best] = -np.inf
        ranked = np.argsort(-scores.reshape(len(rows), -1), axis=1)
        nearest = np.tile(rows[:, None], _NEIGHBOURS)
        in_order = np.take_along_axis(found.reshape(ranked.shape), ranked, axis=1)
        for own, row in zip(nearest, in_order, strict=True):
            others = list(dict.fromkeys(row[row != own[0]].tolist()))[:_NEIGHBOURS]
            own[: len(others)] = others
        return nearest
