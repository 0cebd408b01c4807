"""Reading a sweep's sources into named sets of images. Bad input is refused before any training."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from adaptation.errors import InputError
from adaptation.images.deep import shared_range
from adaptation.images.pixel_cache import PixelCache
from adaptation.names import SPLITS
from adaptation.settings import Fit, ValueRange
from adaptation.sources.declared_splits import declared_splits
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from adaptation.steps import Images
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.inputs.separation import separated
from orchestrator.inputs.sources import SourceReader
from orchestrator.spec.data import Data
from orchestrator.spec.defaults import DataFacts, fit_for


@dataclass(frozen=True)
class Split:
    """A named set of images to store at `side` px. `class_map` left out `dropped` others.

    `own_side` is the `stored_size` of an OOD set that states one. `source` is the larger listing
    that it was drawn from, if any, whose shards it shares.
    """

    name: str
    listing: Listing
    side: int
    classes: tuple[str, ...]
    dropped: int = 0
    fit: Fit = "crop"
    value_range: ValueRange = "bit_depth"
    own_side: int | None = None
    source: Listing | None = None

    @cached_property
    def step(self) -> Images:
        table = self.listing.table
        rows = (table.digest + "\t" + table.label + "\t" + table.unit).str.cat(sep="\n")
        content = hashlib.sha256(rows.encode()).hexdigest()
        return Images(content, len(table), self.side, self.classes, self.fit, self.range_used)

    @property
    def range_used(self) -> ValueRange | None:
        """The value range, or None if no image has more than 8 bits and so it changes nothing."""
        return self.value_range if self.listing.table.low.notna().any() else None

    @property
    def labels(self) -> np.ndarray:
        """Each image's class index, which is -1 for an anomaly."""
        return pd.Index(self.classes, dtype=str).get_indexer(self.listing.table.label)

    @property
    def length(self) -> int:
        """The median number of pixels across an image's square: its short side, if cropped."""
        table = self.listing.table
        lengths = table.side if self.fit == "crop" else table[["width", "height"]].max(axis=1)
        return int(lengths.median())

    def pixels(self) -> Iterator[np.ndarray]:
        return self.listing.decoded(self.side, self.fit, self.value_range)

    def limited(self, limit: int, splitter: Splitter) -> "Split":
        return replace(self, listing=splitter.subset(self.listing, limit))

    def limited_by_fold(self, limits: Sequence[int], splitter: Splitter) -> "Split":
        """Return the set with at most `limits[fold]` images of each fold."""
        table = self.listing.table
        kept = [splitter.subset(self.listing[table.fold == i], n) for i, n in enumerate(limits)]
        rows = np.concatenate([each.table.index for each in kept])
        return replace(self, listing=self.listing[table.index.isin(rows)])


@dataclass(frozen=True)
class Splits:
    """All the sets of a sweep, with the `notes` and `warnings` that reading their sources gave.

    Under cross-validation there is no `validation`, and a `test` only if the user names one.
    `groups` counts those of the training source's images, before any were held out.
    """

    train: Split
    validation: Split | None
    test: Split | None
    ood: list[Split]
    anomalies: list[Split]
    groups: int
    notes: list[str]
    warnings: list[str]

    @property
    def main(self) -> list[Split]:
        """The training set, and the validation and test sets if there are such."""
        return [split for split in (self.train, self.validation, self.test) if split]

    @property
    def folds(self) -> int | None:
        return None if self.validation else int(self.train.listing.table.fold.max()) + 1

    @property
    def scored(self) -> Split:
        """The set on which candidates are compared: the test set, or all folds in turn."""
        return self.test if self.validation and self.test else self.train

    @property
    def with_roles(self) -> list[tuple[str, Split]]:
        """Every set, after its role: train, validation, test, ood or anomaly."""
        main = [(split.name, split) for split in self.main]
        return main + [("ood", s) for s in self.ood] + [("anomaly", s) for s in self.anomalies]

    @property
    def facts(self) -> DataFacts:
        train = self.train
        sizes = tuple(train.listing.table.label.value_counts())
        tested = len(self.scored.listing) // (self.folds or 1)
        return DataFacts(sizes, train.length, tested, train.fit, train.value_range, self.folds)

    def sized(self, image_size: int, stored_size: int | None) -> "Splits":
        """Return the sets with the sides that they are stored at for `image_size` px."""
        side = stored_size or max(min(image_size, self.train.length), 8)

        def sized(split: Split) -> Split:
            return replace(split, side=min(split.own_side, image_size) if split.own_side else side)

        return self.mapped(sized)

    def mapped(self, change: Callable[[Split], Split]) -> "Splits":
        """Return the sets with `change` applied to each."""
        main = {split.name: change(split) for split in self.main}
        others = {name: list(map(change, getattr(self, name))) for name in ("ood", "anomalies")}
        return replace(self, **main, **others)  # type: ignore[arg-type]


def read_splits(
    data: Data, image_size: int, pixel_cache: PixelCache | None = None, one_split: bool = False
) -> Splits:
    """Read every source of `data` and draw the splits. One InputError names all the bad sources.

    There are folds, unless there is a validation set or `one_split` asks for one.
    """
    splitter = Splitter(data.seed)
    reader = SourceReader(Path(data.root), splitter, pixel_cache, data.in_memory)
    listings = _read_sources(data, reader)
    table = listings["data.train"].table
    fit = data.fit if "fit" in data.model_fields_set else fit_for(table.width, table.height)
    value_range = data.value_range
    if "value_range" not in data.model_fields_set and len(deep := table[table.low.notna()]):
        value_range = shared_range(list(deep.low), list(deep.high))
    anomalous = {p: listings.pop(p) for p in list(listings) if p.startswith("data.anomalies")}
    one_split = one_split or not data.folds or "data.validation" in listings
    listings, sources, groups, notes = separated(listings, data, splitter, one_split)

    def split(key_path: str, name: str, own_side: int | None = None) -> Split:
        labelled = key_path in listings
        listing = listings[key_path] if labelled else anomalous[key_path].relabelled("")
        classes = reader.classes if labelled else ()
        dropped = reader.dropped.get(key_path, 0)
        how = fit, value_range, own_side, sources.get(key_path)
        return Split(name, listing, image_size, classes, dropped, *how)

    train = split("data.train", "train")
    validation, test = (split(p, n) if (p := f"data.{n}") in listings else None for n in SPLITS[1:])
    ood, anomalies = (
        [split(p, s.title, s.stored_size) for p, s in data.sources.items() if p in paths]
        for paths in ({p for p in listings if p.startswith("data.ood")}, anomalous)
    )
    pa.default_memory_pool().release_unused()  # Grouping leaves it holding tens of megabytes.
    notes = [*reader.notes, *notes]
    splits = Splits(train, validation, test, ood, anomalies, groups, notes, reader.warnings)
    return splits.sized(image_size, data.stored_size)


def _read_sources(data: Data, reader: SourceReader) -> dict[str, Listing]:
    """Return the listings by key path, with any held-out sets that data.train declares."""
    listings: dict[str, Listing] = {}
    for key_path, source in data.sources.items():
        if source.dataset in SYNTHETIC:
            continue
        with reader.collecting_errors(key_path):
            labelled = not key_path.startswith("data.anomalies")
            found = reader.listed(key_path, source, labelled)
            listings[key_path] = reader.read(key_path, found, source.limit, labelled)
            if key_path == "data.train":
                listings |= _declared_held_out(found, data, reader)
    if reader.errors:
        raise InputError("\n".join(reader.errors))
    return listings


def _declared_held_out(train: Listing, data: Data, reader: SourceReader) -> dict[str, Listing]:
    """Return the held-out sets that the training source declares and the sweep does not replace."""
    listings, declared = {}, declared_splits(train)
    replaced = set(data.model_fields_set)
    if data.folds and "folds" in replaced:
        replaced.add("validation")
    for name, count in (
        train.table.split.value_counts().drop(["", "train"], errors="ignore").items()
    ):
        if used := name in declared and name not in replaced:
            listings[f"data.{name}"] = reader.read(f"data.{name}", train)
        fate = f"are the {name} set" if used else "are left out of it"
        reader.notes.append(f"data.train: the {count:,} images that it marks as {name} {fate}.")
    return listings
