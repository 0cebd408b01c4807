"""A sample of corrupted images, spread over every image and over every corruption and severity."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from adaptation.seeding import generator
from evaluation.corruptions import CORRUPTIONS, SEVERITIES, corrupt

CONDITIONS = tuple(product(CORRUPTIONS, SEVERITIES))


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


def corrupt_samples(images: np.ndarray, samples: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yield the pixels of the rows of `assign_corruptions`, one condition at a time."""
    for (name, severity), rows in samples.groupby(["corruption", "severity"], sort=False):
        yield corrupt(images[rows.image.to_numpy()], name, int(severity))
