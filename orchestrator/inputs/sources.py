"""Reading sources into listings, with their classes matched by name and their faults gathered."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from adaptation.errors import InputError, some
from orchestrator.spec.data import Source, locate


def default_split(dataset: str, place: str) -> str:
    splits = CATALOGUE[dataset].splits
    wanted = "train" if place == "data.train" else "test"
    return wanted if wanted in splits else splits[0]


class SourceReader:
    """Reads sources one by one. The `classes` are given, or else those of the training set.

    A source's `place` names it in messages, and is its key in `in_memory`.
    """

    def __init__(
        self,
        root: Path,
        draws: Draws,
        spool: Spool | None = None,
        in_memory: Mapping[str, Any] | None = None,
        classes: tuple[str, ...] = (),
    ) -> None:
        self.root, self.draws, self.spool, self.in_memory = root, draws, spool, in_memory or {}
        self.classes = classes
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self.faults: list[str] = []

    @contextmanager
    def noting(self, place: str) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self.faults.append(f"{place}: {error}")

    def read(self, place: str, source: Source, labelled: bool) -> tuple[Listing, int]:
        """The source's images, and how many its class map dropped."""
        listing = self._list(place, source)
        found = len(listing)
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
        if place not in self.in_memory:
            path = locate(self.root, source.path or "")
            return list_path(path, source, self.root, source.class_map)
        content = self.in_memory[place]
        if isinstance(content, pd.DataFrame):
            return list_frame(content, source, self.root, source.class_map)
        if source.split or source.exclude or source.table_keys:
            raise InputError(
                "a dataset object has no splits, columns or files. Give the part that you want."
            )
        images = DatasetImages(content)
        return Listing.of_pixels(source.title, images, images.labels)

    def _aliases(self, dataset: str, listing: Listing) -> dict[str, str | None]:
        unmatched = set(listing.table.label) - {fold(name) for name in self.classes}
        return {old: new for old, new in CATALOGUE[dataset].aliases.items() if old in unmatched}
