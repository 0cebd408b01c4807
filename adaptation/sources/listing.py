"""A list of images with their labels, before any image is decoded."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from adaptation.images.fingerprints import (
    Fingerprint,
    file_thumbnails,
    fingerprint_images,
    read_unchanged,
)
from adaptation.images.pixel_cache import PixelCache
from adaptation.images.pixels import (
    OVERSAMPLING,
    fitted,
    in_parallel,
    own_contrast,
    square,
    thumbnail,
)
from adaptation.images.rgb import to_rgb
from adaptation.settings import Fit, ValueRange
from adaptation.sources.datasets import DatasetImages

ID = "id:"  # The prefix of a table's unused columns that identify groups.


@dataclass(frozen=True)
class Listing:
    """A table with a row for each image, whose `image` is a path or a name.

    `label`, `group` and `subgroup` are empty if unknown, and so is `split` unless the source
    declares splits. If the images are not files, `pixels` is the array or dataset that holds them,
    at the table's index. `notes` say what was left out of the source, and `warnings` what may not
    have been read as the user means. `from_table` says that a table's cells gave the labels.
    """

    table: pd.DataFrame
    pixels: np.ndarray | DatasetImages | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    pixel_cache: PixelCache | None = None
    from_table: bool = False

    @classmethod
    def of(
        cls,
        images: Sequence[str],
        labels: Sequence[str] | str = "",
        pixels: np.ndarray | DatasetImages | None = None,
        splits: Sequence[str] | str = "",
    ) -> "Listing":
        columns = {"image": images, "label": labels, "group": "", "subgroup": "", "split": splits}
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

    def without(self, rows: np.ndarray | pd.Series, note: str) -> "Listing":
        """Return the listing less the rows of a mask, with a `note` on them if there are any."""
        return replace(self[~rows], notes=(*self.notes, note)) if rows.any() else self

    def fingerprinted(self, pixel_cache: PixelCache | None = None) -> "Listing":
        """Return the listing with a Fingerprint's columns, `side` and `unit`, sorted by hash.

        Images with the same `unit` are not independent: they share a group, or are exact copies.
        `groups.grouped` finds further ties.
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
        table = table.astype({"low": float, "high": float})
        table["side"] = np.minimum(table.width, table.height)
        # An array's images are identified by name, which ties CIFAR-10-C's to CIFAR-10's.
        alone = table.image if self.from_catalogue else table.digest
        table["unit"] = table.group.where(table.group != "", alone)
        ordered = table.sort_values(["digest", "label", "group"], kind="stable")
        return replace(self, table=ordered, pixel_cache=pixel_cache)

    def decoded(
        self, side: int, fit: Fit = "crop", value_range: ValueRange = "bit_depth"
    ) -> Iterator[np.ndarray]:
        """Yield the pixels of a fingerprinted listing in chunks (n, side, side, 3)."""
        if isinstance(self.pixels, DatasetImages):
            images = map(self.pixels.image, self.table.index)
            return (fitted(to_rgb(image, value_range), side, fit)[None] for image in images)
        rows, names, digests = self.table.index, list(self.table.image), list(self.table.digest)

        def decode(index: int) -> np.ndarray:
            if self.pixels is not None:
                return square(np.asarray(self.pixels)[rows[index]], side, fit)
            kept = self.pixel_cache.get(digests[index], side, fit) if self.pixel_cache else None
            if kept is not None:
                return kept
            image = read_unchanged(names[index], digests[index], OVERSAMPLING * side)
            return fitted(to_rgb(image, value_range), side, fit)

        return map(np.stack, in_parallel(decode, range(len(rows))))

    def thumbnails(self) -> np.ndarray:
        """Return the thumbnails (n, side, side) of fingerprinted files, or of a dataset."""
        if not isinstance(self.pixels, DatasetImages):
            return file_thumbnails(list(self.table.image), list(self.table.digest))
        images = map(self.pixels.image, self.table.index)
        return np.stack([thumbnail(own_contrast(image)) for image in images])
