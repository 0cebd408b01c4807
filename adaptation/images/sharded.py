"""Reading the images of a set from the shards that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def gather(
    shards: Sequence[np.ndarray], positions: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return `np.concatenate(shards)[positions]`, having copied only those rows, once."""
    starts = np.cumsum([0, *map(len, shards)])
    owners = np.searchsorted(starts, positions, side="right") - 1
    if out is None:
        out = np.empty((len(positions), *shards[0].shape[1:]), shards[0].dtype)
    plain = [np.asarray(shard) for shard in shards]  # A memmap is slow to index.
    for row, (owner, offset) in enumerate(zip(owners, positions - starts[owners], strict=True)):
        out[row] = plain[owner][offset]
    return out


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
        return self.select(rows).read()

    def select(self, rows: np.ndarray | slice) -> "ShardedImages":
        """Return the images at `rows`, without reading them."""
        return ShardedImages(self.shards, self.positions[rows])

    def split(self, size: int) -> Iterator["ShardedImages"]:
        return (self.select(slice(start, start + size)) for start in range(0, len(self), size))

    def read(self, pinned: bool = False) -> Tensor:
        """Return all the images. Reading them into `pinned` memory spares a GPU one copy."""
        shape = len(self), *self.shards[0].shape[1:]
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
        gather(self.shards, self.positions, out=pixels.numpy())
        return pixels.permute(0, 3, 1, 2)
