"""Reading the images of a set from the shards that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def gather(shards: Sequence[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """Return `np.concatenate(shards)[positions]`, having read only those rows."""
    starts = np.cumsum([0, *map(len, shards)])
    owners = np.searchsorted(starts, positions, side="right") - 1
    rows = np.empty((len(positions), *shards[0].shape[1:]), shards[0].dtype)
    for owner in np.unique(owners):
        own = owners == owner
        rows[own] = shards[owner][positions[own] - starts[owner]]
    return rows


@dataclass(frozen=True)
class ShardedImages:
    """The images at `positions` in memory-mapped `shards` (n, side, side, 3).

    It is indexed and split like a tensor (N, 3, side, side), and reads only what is asked for.
    """

    shards: Sequence[np.ndarray]
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def nbytes(self) -> int:
        return len(self) * self.shards[0][0].nbytes

    def pixels(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the images at `rows` as an array (n, side, side, 3)."""
        return gather(self.shards, self.positions[rows])

    def __getitem__(self, rows: np.ndarray | slice) -> Tensor:
        return torch.from_numpy(self.pixels(rows)).permute(0, 3, 1, 2)

    def split(self, size: int) -> Iterator[Tensor]:
        return (self[start : start + size] for start in range(0, len(self), size))
