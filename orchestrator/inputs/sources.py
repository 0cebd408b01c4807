"""Reading sources into listings, matching their classes by name and collecting their errors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.images.fingerprints import require_readable
from adaptation.images.pixel_cache import PixelCache
from adaptation.names import SPLITS, name_key
from adaptation.sources.catalogue import CATALOGUE
from adaptation.sources.classes import (
    apply_class_map,
    class_names,
    match_classes,
    merged_spellings,
    require_labels,
)
from adaptation.sources.datasets import DatasetImages
from adaptation.sources.declared_splits import rows_declared_for
from adaptation.sources.files import list_frame, list_path
from adaptation.sources.listing import Listing
from adaptation.sources.placeholders import without_placeholders
from adaptation.sources.splits import Splitter
from adaptation.tables.labels import NO_MULTI_LABEL
from orchestrator.spec.data import Source, locate

# If more of the images have two classes, by copies or by two rows for a file, that is no accident.
_MOST_COPIED, _MOST_RELABELLED = 0.25, 0.01


def default_split(dataset: str, key_path: str) -> str:
    splits = CATALOGUE[dataset].splits
    wanted = "train" if key_path == "data.train" else "test"
    return wanted if wanted in splits else splits[0]


class SourceReader:
    """Reads sources one by one, and collects their notes, warnings and errors.

    `classes` are given, or else taken from the training set, which must then be read first. A
    source's `key_path`, such as data.ood[0], names it in messages and is its key in `in_memory`
    and in `dropped`, which counts the images that its class map left out.
    """

    def __init__(
        self,
        root: Path,
        splitter: Splitter,
        pixel_cache: PixelCache | None = None,
        in_memory: Mapping[str, Any] | None = None,
        classes: tuple[str, ...] = (),
    ) -> None:
        self.root = root
        self.splitter = splitter
        self.pixel_cache = pixel_cache
        self.in_memory = in_memory or {}
        self.classes = classes
        self.dropped: dict[str, int] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.errors: list[str] = []

    @contextmanager
    def collecting_errors(self, key_path: str) -> Iterator[None]:
        """Collect an error that the block raises in `errors`, and carry on."""
        try:
            yield
        except (InputError, OSError) as error:
            self.errors.append(f"{key_path}: {error}")

    def listed(self, key_path: str, source: Source, labelled: bool) -> Listing:
        """Return all of a source's images, under the classes that its class map gives them."""
        listing = self._list(key_path, source)
        found = len(listing)
        listing = apply_class_map(listing, source.class_map)
        if source.dataset and labelled and self.classes:
            listing = apply_class_map(listing, self._aliases(source.dataset, listing))
        self.dropped[key_path] = found - len(listing)
        if labelled and listing.pixels is None:
            named = filter(None, source.class_map.values())
            listing = without_placeholders(listing, [*self.classes, *named])
        self.warnings += [f"{key_path}: {warning}" for warning in listing.warnings]
        return self._noted(key_path, listing)

    def _noted(self, key_path: str, listing: Listing) -> Listing:
        """Collect the listing's notes, and return it without them."""
        self.notes += [f"{key_path}: {note}" for note in listing.notes]
        return replace(listing, notes=())

    def read(
        self, key_path: str, listing: Listing, limit: int | None = None, labelled: bool = True
    ) -> Listing:
        """Return the listed images that make up the set at `key_path`, fingerprinted."""
        if (split := key_path.removeprefix("data.")) in SPLITS:
            listing = rows_declared_for(split, listing)
        # Under a limit, most images may never be stored.
        listing = listing.fingerprinted(None if limit else self.pixel_cache)
        with self.collecting_errors(key_path):
            require_readable(listing.table.image, listing.table.error)
        if split == "train":
            require_labels(listing)
            if merged := merged_spellings(listing.table.label):
                self.notes.append(f"{key_path}: read as one class each: {first_few(merged)}.")
        classes = class_names(listing.table.label) if split == "train" else self.classes
        if labelled and len(classes) > 1:
            listing = self._noted(key_path, match_classes(listing, classes))
            listing = self._with_one_class_each(key_path, listing)
        listing = self.splitter.subset(listing, limit)
        if split == "train":
            self.classes = class_names(listing.table.label)
            if len(self.classes) < 2:
                raise InputError(
                    f'there is only one class, "{self.classes[0]}". Point at the folder that holds '
                    "the class folders, or let `adaptsweep init` find the labels."
                )
        return listing

    def _with_one_class_each(self, key_path: str, listing: Listing) -> Listing:
        """Return the listing less the images that it has under two classes or more."""
        table = listing.table
        pairs = table[table.digest != ""].drop_duplicates(["digest", "label"])
        twice = pairs[pairs.digest.duplicated(keep=False)]
        if twice.empty or listing.from_catalogue:  # That is used as published.
            return listing
        named = twice.image + ' as "' + twice.label + '"'
        fact = f"{plural(twice.digest.nunique(), 'image')} under more than one class"
        most = _MOST_RELABELLED if twice.image.duplicated().any() else _MOST_COPIED
        if twice.digest.nunique() > max(most * table.digest.nunique(), 2):
            raise InputError(f"it has {fact}: {first_few(list(named), 4)}. {NO_MULTI_LABEL}.")
        if (conflicting := table.digest.isin(twice.digest)).all():
            raise InputError(f"it has only {fact}. Give each image one class.")
        self.notes.append(f"{key_path}: left out {fact}: {first_few(list(named), 40)}.")
        return listing[~conflicting]

    def _list(self, key_path: str, source: Source) -> Listing:
        if source.dataset:
            split = source.split or default_split(source.dataset, key_path)
            return CATALOGUE[source.dataset].listing(split)
        classes = [*source.class_map, *self.classes]
        if key_path not in self.in_memory:
            path = locate(self.root, source.path or "")
            return list_path(path, source, self.root, classes)
        content = self.in_memory[key_path]
        if isinstance(content, pd.DataFrame):
            return list_frame(content, source, self.root, classes)
        if source.split or source.file_keys:
            raise InputError(
                "a dataset object has no splits, columns or files. Give the part that you want."
            )
        images = DatasetImages(content)
        return Listing.of_pixels(source.title, images, images.labels)

    def _aliases(self, dataset: str, listing: Listing) -> dict[str, str | None]:
        unmatched = set(listing.table.label) - {name_key(name) for name in self.classes}
        return {old: new for old, new in CATALOGUE[dataset].aliases.items() if old in unmatched}
