"""A sample of corrupted images, spread over every image and over every corruption and severity."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from adaptation.seeding import generator, hashed
from evaluation.corruptions import CORRUPTIONS, SEVERITIES, corrupt

CONDITIONS = tuple(product(CORRUPTIONS, SEVERITIES))
_STRIDE = 23  # It shares no factor with the 75 conditions, so no image gets one of them twice.


def assign_corruptions(images: int, samples: int, seed: int) -> pd.DataFrame:
    """Return the `image`, `corruption` and `severity` of each sample, grouped by condition.

    A condition is a corruption at a severity. Any two images, and any two conditions, get the same
    number of samples, give or take one.
    """
    rng = generator("corruption samples", seed)
    positions = np.arange(samples)
    conditions = rng.permutation(len(CONDITIONS))[positions * len(CONDITIONS) // samples]
    table = pd.DataFrame(
        [CONDITIONS[condition] for condition in conditions], columns=["corruption", "severity"]
    )
    return table.assign(image=rng.permutation(images)[positions % images])


def corrupt_samples(
    pixels_at: Callable[[np.ndarray], np.ndarray], samples: pd.DataFrame
) -> Iterator[np.ndarray]:
    """Yield the pixels of `samples`, one condition at a time. `pixels_at` gives clean images."""
    for (name, severity), rows in samples.groupby(["corruption", "severity"], sort=False):
        yield corrupt(pixels_at(rows.image.to_numpy()), name, int(severity))


def corruptions_by_id(ids: np.ndarray, rate: float, seed: int) -> pd.DataFrame:
    """Return `assign_corruptions`' columns, and an `id`, for about `rate` samples of each image.

    An image's samples depend only on its own id, so adding other images leaves them as they were.
    A `rate` above 1 is a whole number.
    """
    images = np.flatnonzero(hashed(ids, seed, "corrupted") / 2**64 <= rate)
    first = (hashed(ids[images], seed, "condition") % len(CONDITIONS)).astype(int)
    copies = []
    for copy in range(math.ceil(rate)):
        conditions = (first + copy * _STRIDE) % len(CONDITIONS)
        table = pd.DataFrame(CONDITIONS, columns=["corruption", "severity"]).iloc[conditions]
        copies.append(table.assign(image=images, id=hashed(ids[images], seed, "copy", copy)))
    return pd.concat(copies).sort_index(kind="stable").reset_index(drop=True)
