"""A set of images that is known by name and label, and not yet decoded."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from adaptation.data.datasets import DatasetImages
from adaptation.data.fingerprints import (
    Fingerprint,
    cached_thumbnails,
    fingerprint_images,
    read_unchanged,
)
from adaptation.data.images import OVERSAMPLING, fitted, in_parallel, rgb_image, square, thumbnail
from adaptation.data.spool import Spool
from adaptation.settings import Fit

ID = "id:"  # In front of the name of a table's unused column that may identify groups.


@dataclass(frozen=True)
class Listing:
    """A row for each image: `image` (a path or a name), `label`, `group` and `subgroup`.

    The last three are empty if unknown. Images that come in an array or a dataset, not as files,
    are `pixels`, at the table's index. `notes` say what of the source was left out, and `doubts`
    what in it may not be as the user means.
    """

    table: pd.DataFrame
    pixels: np.ndarray | DatasetImages | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    spool: Spool | None = None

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

    def fingerprinted(self, spool: Spool | None = None) -> "Listing":
        """With a Fingerprint's columns, `side` and `unit`, in an order that content alone sets.

        Images of one `unit` are not independent: they share a group, or are copies.
        """
        if self.pixels is None:
            prints = fingerprint_images(list(self.table.image), spool)
        elif isinstance(self.pixels, DatasetImages):
            prints = [self.pixels.fingerprints[row] for row in self.table.index]
        else:
            height, width = self.pixels.shape[1:3]
            hashes = (hashlib.sha256(self.pixels[row].tobytes()) for row in self.table.index)
            prints = [Fingerprint(hashed.hexdigest()[:32], width, height) for hashed in hashes]
        table = self.table.join(pd.DataFrame(prints, self.table.index, Fingerprint._fields))
        table["side"] = np.minimum(table.width, table.height)
        # An array's images go by name, which ties CIFAR-10-C's rows to those of CIFAR-10.
        alone = table.image if self.from_catalogue else table.digest
        table["unit"] = table.group.where(table.group != "", alone)
        ordered = table.sort_values(["digest", "label", "group"], kind="stable")
        return replace(self, table=ordered, spool=spool)

    def decoded(self, side: int, fit: Fit = "crop") -> Iterator[np.ndarray]:
        """Fingerprinted images in chunks (n, side, side, 3), decoded on all cores if possible."""
        if isinstance(self.pixels, DatasetImages):
            read = self.pixels.pixels
            return (square(read(row), side, fit)[None] for row in self.table.index)
        rows, names, digests = self.table.index, list(self.table.image), list(self.table.digest)

        def decode(place: int) -> np.ndarray:
            if self.pixels is not None:
                return square(np.asarray(self.pixels)[rows[place]], side, fit)
            if self.spool and (kept := self.spool.get(digests[place], side)) is not None:
                return kept
            image = read_unchanged(names[place], digests[place], OVERSAMPLING * side)
            return fitted(image, side, fit)

        return map(np.stack, in_parallel(decode, range(len(rows))))

    def thumbnails(self) -> np.ndarray:
        """Those of fingerprinted files or of a dataset, as (n, side, side)."""
        if not isinstance(self.pixels, DatasetImages):
            return cached_thumbnails(self.table.digest)
        read = self.pixels.pixels
        return np.stack([thumbnail(rgb_image(read(row))) for row in self.table.index])
