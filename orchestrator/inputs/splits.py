"""Reading a sweep's sources into named sets of images. Bad input is refused before any training."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.errors import InputError, prefix_errors
from adaptation.images.pixel_cache import PixelCache
from adaptation.settings import Fit
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from adaptation.steps import Images
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.inputs.sources import SourceReader
from orchestrator.spec.data import Data


@dataclass(frozen=True)
class Split:
    """A named set of images to store at `side` px. `class_map` left out `dropped` others."""

    name: str
    listing: Listing
    side: int
    classes: tuple[str, ...]
    dropped: int = 0
    fit: Fit = "crop"

    @cached_property
    def step(self) -> Images:
        table = self.listing.table
        rows = (table.digest + "\t" + table.label + "\t" + table.unit).str.cat(sep="\n")
        content = hashlib.sha256(rows.encode()).hexdigest()
        return Images(content, len(table), self.side, self.classes, self.fit)

    @property
    def labels(self) -> np.ndarray:
        """Each image's class index, which is -1 for an anomaly."""
        return pd.Index(self.classes, dtype=str).get_indexer(self.listing.table.label)

    @property
    def lengths(self) -> pd.Series:
        """The length in pixels that each image's square covers: its short side if it is cropped."""
        table = self.listing.table
        return table.side if self.fit == "crop" else table[["width", "height"]].max(axis=1)

    def pixels(self) -> Iterator[np.ndarray]:
        return self.listing.decoded(self.side, self.fit)

    def limited(self, limit: int, splitter: Splitter) -> "Split":
        return replace(self, listing=splitter.subset(self.listing, limit))


@dataclass(frozen=True)
class Splits:
    """All the sets of a sweep, with the `notes` and `warnings` that reading their sources gave."""

    train: Split
    validation: Split
    test: Split
    ood: list[Split]
    anomalies: list[Split]
    notes: list[str]
    warnings: list[str]

    @property
    def with_roles(self) -> list[tuple[str, Split]]:
        """Every set, after its role: train, validation, test, ood or anomaly."""
        main = [(split.name, split) for split in (self.train, self.validation, self.test)]
        return main + [("ood", s) for s in self.ood] + [("anomaly", s) for s in self.anomalies]

    def sized(self, image_size: int, stored_size: int | None) -> "Splits":
        """Return the sets with the sides that they are stored at for `image_size` px."""
        side = stored_size or max(min(image_size, int(self.train.lengths.median())), 8)
        train, validation, test, *anomalies = (
            replace(split, side=side)
            for split in (self.train, self.validation, self.test, *self.anomalies)
        )
        # A shifted set keeps its own sharpness, up to what the network takes.
        ood = [replace(s, side=min(image_size, int(s.lengths.max()))) for s in self.ood]
        return Splits(train, validation, test, ood, anomalies, self.notes, self.warnings)


def read_splits(data: Data, image_size: int, pixel_cache: PixelCache | None = None) -> Splits:
    """Read every source of `data` and draw the splits. One InputError names all the bad sources."""
    splitter = Splitter(data.seed)
    reader = SourceReader(Path(data.root), splitter, pixel_cache, data.in_memory)
    sources = {p: source for p, source in data.sources.items() if source.dataset not in SYNTHETIC}
    read: dict[str, tuple[Listing, int]] = {}
    for key_path, source in sources.items():
        with reader.collecting_errors(key_path):
            labelled = not key_path.startswith("data.anomalies")
            read[key_path] = reader.read(key_path, source, labelled)
    if reader.errors:
        raise InputError("\n".join(reader.errors))

    rest, dropped = read["data.train"]
    total = len(rest)
    for name in ("test", "validation"):
        if isinstance(fraction := getattr(data, name), float):
            with prefix_errors(f"data.{name}"):
                rest, held = splitter.hold_out(rest, round(fraction * total), name)
            read[f"data.{name}"] = held, 0
    read["data.train"] = rest, dropped

    def split(key_path: str, name: str) -> Split:
        (listing, dropped), classes = read[key_path], reader.classes
        if key_path.startswith("data.anomalies"):
            listing, classes = listing.relabelled(""), ()
        return Split(name, listing, image_size, classes, dropped, data.fit)

    train, validation, test = (split(f"data.{n}", n) for n in ("train", "validation", "test"))
    ood, anomalies = (
        [split(p, source.title) for p, source in sources.items() if p.startswith(f"data.{key}")]
        for key in ("ood", "anomalies")
    )
    splits = Splits(train, validation, test, ood, anomalies, reader.notes, reader.warnings)
    return splits.sized(image_size, data.stored_size)
