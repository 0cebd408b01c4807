"""A list of images with their labels, before any image is decoded."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from adaptation.images.fingerprints import (
    Fingerprint,
    cached_thumbnails,
    fingerprint_images,
    read_unchanged,
)
from adaptation.images.pixel_cache import PixelCache
from adaptation.images.pixels import OVERSAMPLING, fitted, in_parallel, rgb_image, square, thumbnail
from adaptation.settings import Fit
from adaptation.sources.datasets import DatasetImages

ID = "id:"  # The prefix of a table's unused columns that may identify groups.


@dataclass(frozen=True)
class Listing:
    """A table with a row for each image: `image` (a path or a name), `label`, `group`, `subgroup`.

    The last three are empty if unknown. If the images are not files, `pixels` is the array or
    dataset that holds them, at the table's index. `notes` say what was left out of the source, and
    `warnings` what may not have been read as the user means.
    """

    table: pd.DataFrame
    pixels: np.ndarray | DatasetImages | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    pixel_cache: PixelCache | None = None

    @classmethod
    def of(
        cls,
        images: Sequence[str],
        labels: Sequence[str] | str = "",
        pixels: np.ndarray | DatasetImages | None = None,
    ) -> "Listing":
        columns = {"image": images, "label": labels, "group": "", "subgroup": ""}
        return cls(pd.DataFrame(columns), pixels)

    @classmethod
    def of_pixels(
        cls, name: str, pixels: np.ndarray | DatasetImages, labels: Sequence[str]
    ) -> "Listing":
        return cls.of([f"{name}/{row}" for row in range(len(labels))], labels, pixels=pixels)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: np.ndarray | pd.Series | slice) -> "Listing":
        return replace(self, table=self.table[rows])

    @property
    def from_catalogue(self) -> bool:
        return isinstance(self.pixels, np.ndarray)

    def relabelled(self, labels: pd.Series | str) -> "Listing":
        return replace(self, table=self.table.assign(label=labels))

    def fingerprinted(self, pixel_cache: PixelCache | None = None) -> "Listing":
        """Return the listing with a Fingerprint's columns, `side` and `unit`, sorted by hash.

        Images with the same `unit` are not independent: they share a group, or are copies.
        """
        if self.pixels is None:
            prints = fingerprint_images(list(self.table.image), pixel_cache)
        elif isinstance(self.pixels, DatasetImages):
            prints = [self.pixels.fingerprints[row] for row in self.table.index]
        else:
            height, width = self.pixels.shape[1:3]
            hashes = (hashlib.sha256(self.pixels[row].tobytes()) for row in self.table.index)
            prints = [Fingerprint(hashed.hexdigest()[:32], width, height) for hashed in hashes]
        table = self.table.join(pd.DataFrame(prints, self.table.index, Fingerprint._fields))
        table["side"] = np.minimum(table.width, table.height)
        # An array's images are identified by name, which ties CIFAR-10-C's to CIFAR-10's.
        alone = table.image if self.from_catalogue else table.digest
        table["unit"] = table.group.where(table.group != "", alone)
        ordered = table.sort_values(["digest", "label", "group"], kind="stable")
        return replace(self, table=ordered, pixel_cache=pixel_cache)

    def decoded(self, side: int, fit: Fit = "crop") -> Iterator[np.ndarray]:
        """Yield the pixels of a fingerprinted listing in chunks (n, side, side, 3)."""
        if isinstance(self.pixels, DatasetImages):
            read = self.pixels.pixels
            return (square(read(row), side, fit)[None] for row in self.table.index)
        rows, names, digests = self.table.index, list(self.table.image), list(self.table.digest)

        def decode(index: int) -> np.ndarray:
            if self.pixels is not None:
                return square(np.asarray(self.pixels)[rows[index]], side, fit)
            kept = self.pixel_cache.get(digests[index], side) if self.pixel_cache else None
            if kept is not None:
                return kept
            image = read_unchanged(names[index], digests[index], OVERSAMPLING * side)
            return fitted(image, side, fit)

        return map(np.stack, in_parallel(decode, range(len(rows))))

    def thumbnails(self) -> np.ndarray:
        """Return the thumbnails (n, side, side) of fingerprinted files, or of a dataset."""
        if not isinstance(self.pixels, DatasetImages):
            return cached_thumbnails(self.table.digest)
        read = self.pixels.pixels
        return np.stack([thumbnail(rgb_image(read(row))) for row in self.table.index])
