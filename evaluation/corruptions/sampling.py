"""A sample of corrupted images, spread over every image and over every corruption and severity."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from adaptation.seeding import generator
from evaluation.corruptions import CORRUPTIONS, SEVERITIES, corrupt

CELLS = tuple(product(CORRUPTIONS, SEVERITIES))


def deal(images: int, samples: int, seed: int) -> pd.DataFrame:
    """The `image`, `corruption` and `severity` of each sample, with a cell's rows together.

    The shuffled images are dealt round and round to the shuffled cells. So any two images, and any
    two cells, get the same number of samples give or take one.
    """
    rng = generator("corruption samples", seed)
    turns = np.arange(samples)
    cells = rng.permutation(len(CELLS))[turns * len(CELLS) // samples]
    table = pd.DataFrame([CELLS[cell] for cell in cells], columns=["corruption", "severity"])
    return table.assign(image=rng.permutation(images)[turns % images])


def corrupt_samples(images: np.ndarray, samples: pd.DataFrame) -> Iterator[np.ndarray]:
    """The pixels of the rows of `deal`, a cell at a time."""
    for (name, severity), rows in samples.groupby(["corruption", "severity"], sort=False):
        yield corrupt(images[rows.image.to_numpy()], name, int(severity))
