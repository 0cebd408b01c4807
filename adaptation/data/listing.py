"""A set of images that is known by name and label, and not yet decoded."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adaptation.data.datasets import DatasetImages
from adaptation.data.fingerprints import Fingerprint, fingerprint_images
from adaptation.data.images import in_parallel, square


@dataclass(frozen=True)
class Listing:
    """A row for each image: `image` (a path or a name), `label` and `group`, empty if unknown.

    Images that come in an array or a dataset, not as files, are `pixels`, at the table's index.
    """

    table: pd.DataFrame
    pixels: np.ndarray | DatasetImages | None = None

    @classmethod
    def of(
        cls,
        images: Sequence[str],
        labels: Sequence[str] | str = "",
        groups: Sequence[str] | str = "",
        pixels: np.ndarray | DatasetImages | None = None,
    ) -> "Listing":
        return cls(pd.DataFrame({"image": images, "label": labels, "group": groups}), pixels)

    @classmethod
    def of_pixels(
        cls, name: str, pixels: np.ndarray | DatasetImages, labels: Sequence[str]
    ) -> "Listing":
        return cls.of([f"{name}/{row}" for row in range(len(labels))], labels, pixels=pixels)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, mask: np.ndarray | pd.Series) -> "Listing":
        return Listing(self.table[mask], self.pixels)

    def relabelled(self, labels: pd.Series | str) -> "Listing":
        return Listing(self.table.assign(label=labels), self.pixels)

    def fingerprinted(self) -> "Listing":
        """With `digest`, `side`, `fault` and `unit`, in an order that depends on content alone.

        Images of one `unit` are not independent: they share a group, or are copies.
        """
        if self.pixels is None:
            prints = fingerprint_images(list(self.table.image))
        elif isinstance(self.pixels, DatasetImages):
            prints = [self.pixels.fingerprints[row] for row in self.table.index]
        else:
            side = min(self.pixels.shape[1:3])
            hashes = (hashlib.sha256(self.pixels[row].tobytes()) for row in self.table.index)
            prints = [Fingerprint(hashed.hexdigest()[:32], side) for hashed in hashes]
        table = self.table.join(pd.DataFrame(prints, self.table.index, Fingerprint._fields))
        # An array's images go by name, which ties CIFAR-10-C's rows to those of CIFAR-10.
        alone = table.image if isinstance(self.pixels, np.ndarray) else table.digest
        table["unit"] = table.group.where(table.group != "", alone)
        return Listing(table.sort_values(["digest", "label", "group"], kind="stable"), self.pixels)

    def decoded(self, side: int) -> Iterator[np.ndarray]:
        """The images in chunks (n, side, side, 3), decoded on all cores if they can be."""
        if isinstance(self.pixels, DatasetImages):
            read = self.pixels.pixels
            return (square(read(row), side)[None] for row in self.table.index)
        if self.pixels is None:
            pictures = list(self.table.image)
        else:
            pixels = np.asarray(self.pixels)
            pictures = [pixels[row] for row in self.table.index]
        return map(np.stack, in_parallel(lambda picture: square(picture, side), pictures))
