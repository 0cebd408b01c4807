"""Reading a sweep's sources into named sets of images, with every fault found before training."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.data.catalogue import CATALOGUE
from adaptation.data.classes import (
    apply_class_map,
    class_names,
    fold,
    match_classes,
    merged_spellings,
    require_labels,
)
from adaptation.data.datasets import DatasetImages
from adaptation.data.files import list_frame, list_path
from adaptation.data.fingerprints import require_readable
from adaptation.data.listing import Listing
from adaptation.data.splits import Draws
from adaptation.data.spool import Spool
from adaptation.errors import InputError, located, some
from adaptation.settings import Fit
from adaptation.steps import Images
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.spec.data import Data, Source


@dataclass(frozen=True)
class Part:
    """A named set of images, to be stored at `side` px. `dropped` counts those of no class."""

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
        """Class indices; -1 for anomalies."""
        return pd.Index(self.classes, dtype=str).get_indexer(self.listing.table.label)

    @property
    def lengths(self) -> pd.Series:
        """The side of each image that its square spans."""
        table = self.listing.table
        return table.side if self.fit == "crop" else table[["width", "height"]].max(axis=1)

    def pixels(self) -> Iterator[np.ndarray]:
        return self.listing.decoded(self.side, self.fit)

    def limited(self, limit: int, draws: Draws) -> "Part":
        return replace(self, listing=draws.subset(self.listing, limit))


@dataclass(frozen=True)
class Survey:
    """`notes` say what was left out of each source, and `doubts` what may not be as it is meant."""

    train: Part
    validation: Part
    test: Part
    ood: list[Part]
    anomalies: list[Part]
    notes: list[str]
    doubts: list[str]

    @property
    def parts(self) -> list[tuple[str, Part]]:
        """Every set with its role."""
        splits = [(part.name, part) for part in (self.train, self.validation, self.test)]
        return splits + [("ood", p) for p in self.ood] + [("anomaly", p) for p in self.anomalies]

    def sized(self, image_size: int, stored_size: int | None) -> "Survey":
        """The same images, as they are stored for a network that takes `image_size` px."""
        side = stored_size or max(min(image_size, int(self.train.lengths.median())), 8)
        train, validation, test, *anomalies = (
            replace(part, side=side)
            for part in (self.train, self.validation, self.test, *self.anomalies)
        )
        # A shifted set keeps its own sharpness, up to what the network takes.
        ood = [replace(p, side=min(image_size, int(p.lengths.max()))) for p in self.ood]
        return Survey(train, validation, test, ood, anomalies, self.notes, self.doubts)


def take_survey(
    data: Data, image_size: int, spool: Spool | None = None, old_rules: bool = False
) -> Survey:
    draws = Draws(data.seed, old_rules)
    reader = _Reader(data, draws, spool)
    sources = {p: source for p, source in data.sources.items() if source.dataset not in SYNTHETIC}
    read: dict[str, tuple[Listing, int]] = {}
    for place, source in sources.items():
        with reader.noting(place):
            read[place] = reader.read(place, source)
    if reader.faults:
        raise InputError("\n".join(reader.faults))

    train = read["data.train"][0]
    total, splits = len(train), {}
    for name in ("test", "validation"):
        if isinstance(share := getattr(data, name), float):
            with located(f"data.{name}"):
                train, held = draws.hold_out(train, round(share * total), name)
            splits[name] = held, 0
        else:
            splits[name] = read[f"data.{name}"]
    splits["train"] = train, read["data.train"][1]

    def part(name: str, listing: Listing, dropped: int, classes: tuple[str, ...]) -> Part:
        return Part(name, listing, image_size, classes, dropped, data.fit)

    parts = [part(name, *splits[name], reader.classes) for name in ("train", "validation", "test")]

    ood, anomalies = [], []
    for place, source in sources.items():
        listing, dropped = read[place]
        if place.startswith("data.ood"):
            ood.append(part(source.title, listing, dropped, reader.classes))
        elif place.startswith("data.anomalies"):
            anomalies.append(part(source.title, listing.relabelled(""), dropped, ()))
    survey = Survey(parts[0], parts[1], parts[2], ood, anomalies, reader.notes, reader.doubts)
    return survey.sized(image_size, data.stored_size)


def default_split(dataset: str, place: str) -> str:
    splits = CATALOGUE[dataset].splits
    wanted = "train" if place == "data.train" else "test"
    return wanted if wanted in splits else splits[0]


class _Reader:
    """Reads sources one by one, training set first, and gathers their faults."""

    def __init__(self, data: Data, draws: Draws, spool: Spool | None) -> None:
        self.data, self.draws, self.spool = data, draws, spool
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.classes: tuple[str, ...] = ()
        self.faults: list[str] = []

    @contextmanager
    def noting(self, place: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.faults.append(f"{place}: {error}")

    def read(self, place: str, source: Source) -> tuple[Listing, int]:
        """The source's images, and how many its class map dropped."""
        listing = self._list(place, source)
        found, labelled = len(listing), not place.startswith("data.anomalies")
        listing = apply_class_map(listing, source.class_map)
        if source.dataset and labelled and self.classes:
            listing = apply_class_map(listing, self._aliases(source.dataset, listing))
        self.notes += [f"{place}: {note}" for note in listing.notes]
        self.doubts += [f"{place}: {doubt}" for doubt in listing.doubts]
        # Under a limit, most images may never be stored.
        listing = listing.fingerprinted(None if source.limit else self.spool)
        dropped = found - len(listing)
        with self.noting(place):
            require_readable(listing.table.image, listing.table.fault)
        if place == "data.train":
            require_labels(listing)
            if merged := merged_spellings(listing.table.label):
                self.notes.append(f"{place}: read as one class each: {some(merged)}.")
            listing = match_classes(listing, class_names(listing.table.label))
            listing = self._drawn(place, listing, source.limit)
            self.classes = class_names(listing.table.label)
            if len(self.classes) < 2:
                raise InputError(
                    f'there is only one class, "{self.classes[0]}". '
                    "Point at the folder that holds the class folders."
                )
            return listing, dropped
        if labelled and len(self.classes) > 1:
            listing = match_classes(listing, self.classes)
        return self._drawn(place, listing, source.limit), dropped

    def _drawn(self, place: str, listing: Listing, limit: int | None) -> Listing:
        listing = self.draws.join_copies(self.draws.subset(listing, limit))
        grouped = listing.table.query("group != ''").drop_duplicates("group")
        if len(joined := grouped.group[grouped.unit.duplicated(keep=False)]):
            self.notes.append(
                f"{place}: groups that hold copies of one image count as one group: "
                f"{some(sorted(joined))}."
            )
        return listing

    def _list(self, place: str, source: Source) -> Listing:
        if source.dataset:
            split = source.split or default_split(source.dataset, place)
            return CATALOGUE[source.dataset].listing(split)
        root = Path(self.data.root)
        if place not in self.data.in_memory:
            return list_path(self.data.locate(source.path or ""), source, root, source.class_map)
        content = self.data.in_memory[place]
        if isinstance(content, pd.DataFrame):
            return list_frame(content, source, root, source.class_map)
        if source.split or source.exclude or source.table_keys:
            raise InputError(
                "a dataset object has no splits, columns or files. Give the part that you want."
            )
        images = DatasetImages(content)
        return Listing.of_pixels(source.title, images, images.labels)

    def _aliases(self, dataset: str, listing: Listing) -> dict[str, str | None]:
        unmatched = set(listing.table.label) - {fold(name) for name in self.classes}
        return {old: new for old, new in CATALOGUE[dataset].aliases.items() if old in unmatched}
