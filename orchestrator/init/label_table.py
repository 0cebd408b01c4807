"""A table that names images and their classes, and the sources that read it."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.names import name_key, named_as_mask, split_named, words
from adaptation.sources.files import shards
from adaptation.sources.image_index import ImageIndex
from adaptation.tables.column_roles import (
    SPLIT_NAMES,
    USUAL_NAMES,
    guess_label,
    guess_path,
    guess_split,
    hints_at_classes,
)
from adaptation.tables.headers import column_key
from adaptation.tables.labels import as_flags
from adaptation.tables.parquet import EMBEDDED
from adaptation.tables.reader import read_table
from orchestrator.init.layout import DetectedLayout, Keys, as_yaml, only_at_top


class NoLabelTable(InputError):
    """Raised for a table that labels no images. The message gives the reason, but no path."""


@dataclass(frozen=True)
class LabelTable:
    """A table that labels images, with guesses at what its columns hold.

    `name` is its path or pattern relative to `root`, and `index` returns an index of the images
    below `root`. `known_label` has the training table's label columns, since a held-out table may
    be too short to guess them from.
    """

    root: Path
    name: str
    table: pd.DataFrame
    index: Callable[[], ImageIndex]
    known_label: list[str]

    @classmethod
    def read(
        cls, root: Path, name: str, index: Callable[[], ImageIndex], known_label: list[str]
    ) -> "LabelTable":
        if "submission" in words(name):
            raise NoLabelTable("a competition's sample submission")
        parts = [read_table(file, USUAL_NAMES) for file in shards(root / name)]
        table = cls(root, name, pd.concat(parts, ignore_index=True), index, known_label)
        if table.path_column is None:
            raise NoLabelTable("no column names images that are here")
        if not table.label_options:
            raise NoLabelTable("no column looks like classes. If one is, name it in columns.label")
        if len(table.classes) < 2 and len(table.label_options[0]) == 1:
            raise NoLabelTable("all its images have one label")
        return table

    @cached_property
    def path_column(self) -> str | None:
        return guess_path(
            self.table,
            lambda name: self._is_relative_path(name) or bool(self.index().matches(name)),
        )

    @cached_property
    def split_column(self) -> tuple[str, dict[str, str]] | None:
        return guess_split(self.table)

    @cached_property
    def label_options(self) -> list[list[str]]:
        """The plausible label columns, likeliest first. Each is one column, or several one-hot."""
        if self.known_label and set(self.known_label) <= set(self.table):
            return [self.known_label]
        split = [self.split_column[0]] if self.split_column else []
        return guess_label(self.table, [str(self.path_column), *split])

    @property
    def classes(self) -> set[str]:
        """The name keys of its classes."""
        label = self.label_options[0]
        return set(map(name_key, label if len(label) > 1 else self.table[label[0]].unique())) - {""}

    @property
    def split(self) -> str | None:
        """The split that its file's name refers to, or else its folder's name, or None."""
        named = map(split_named, reversed(PurePosixPath(self.name).parts))
        return next(filter(None, named), None)

    @property
    def names(self) -> pd.Series:
        return self.table[self.path_column]

    def files(self) -> set[str]:
        """Return the images below the root that its rows may refer to."""
        return {file for name in self.names.unique() for file in self.index().matches(name)}

    def outweighs_folders(self) -> bool:
        """Return whether it is a likelier source of classes than its images' folders are."""
        label = self.label_options[0]
        folders = {PurePosixPath(file).parent.name for file in self.files()}
        return (
            len(label) > 1
            or hints_at_classes(label[0])
            or not self.classes.isdisjoint(map(name_key, folders))
            or len({tuple(words(folder)) for folder in folders}) <= 1  # As batch1 and batch2.
        )

    def sources(self, layout: DetectedLayout) -> dict[str, Keys]:
        """Return a source for each split that it has, and note each guess in `layout`."""
        guessed, label = self.split_column, self.label_options[0]
        columns: Keys = {"path": self.path_column, "label": label[0] if len(label) == 1 else label}
        for name in self.table:
            if column_key(name) in ("group", "subgroup"):
                columns[column_key(name)] = name
        if guessed:
            columns["split"] = guessed[0]
        layout.notes.append(self._describe(columns))
        source = {"path": self.name, "columns": columns}
        if guessed:
            return self._by_column(source, guessed[1], layout)
        for name in (name for name in self.table if column_key(name) in SPLIT_NAMES):
            if self.table[name].nunique() > 1 and [name] != label:
                layout.notes.append(
                    f"No value of {as_yaml(name)} is a usual name for training, so all rows are "
                    "used. To split by it, name it in columns.split, and give each source a split."
                )
        split = self.split or "train"
        return self._by_folder(source) or {split: source | self._images(self.names, split, layout)}

    def _describe(self, columns: Keys) -> str:
        label, *alternatives = self.label_options
        note = f"In {self.name}, the images are in {as_yaml(self.path_column)}, and the classes in "
        note += as_yaml(label[0]) if len(label) == 1 else f"the one-hot columns {first_few(label)}"
        if alternatives:
            others = " or ".join(map(first_few, alternatives))
            note += f". They might be in {others}: columns.label chooses"
        if unused := [name for name in self.table if name not in (*label, *columns.values())]:
            note += f". Its other columns are {first_few(unused, 10)}"
        return f"{note}."

    def _by_column(
        self, source: Keys, meant: dict[str, str], layout: DetectedLayout
    ) -> dict[str, Keys]:
        values, sources = self.table[source["columns"]["split"]], {}
        for value, rows in sorted(
            values.groupby(values.map(name_key)), key=lambda pair: -len(pair[1])
        ):
            split = meant.get(value := rows.iloc[0])
            if split and split not in sources and self._labelled(rows.index):
                images = self._images(self.names[rows.index], split, layout)
                sources[split] = source | {"split": value} | images
            else:
                layout.notes.append(
                    f"Left out {plural(len(rows), 'row')} of {self.name} whose split is "
                    f"{as_yaml(value)}{'' if self._labelled(rows.index) else ', with no labels'}."
                )
        return sources

    def _by_folder(self, source: Keys) -> dict[str, Keys]:
        """Return a source for each split, if its images lie in a folder for each."""
        if self.split:
            return {}
        matches = self.names.map(self.index().matches)
        if not (matches.map(len) == 1).all():
            return {}
        above = posixpath.commonpath([posixpath.dirname(each[0]) for each in matches])
        folders = matches.map(lambda each: each[0][len(above) :].lstrip("/").partition("/")[0])
        splits = {split_named(name): name for name in folders.unique()}
        if None in splits or "train" not in splits or not 1 < len(splits) == folders.nunique():
            return {}
        return {
            str(split): source
            | {"images": above or "."}
            | {"exclude": [only_at_top(name) for name in splits.values() if name != own]}
            for split, own in splits.items()
            if self._labelled(folders.index[folders == own])
        }

    def _labelled(self, rows: pd.Index) -> bool:
        cells = self.table.loc[rows, self.label_options[0]]
        return bool((cells.apply(as_flags) if cells.shape[1] > 1 else cells != "").any(axis=None))

    def _is_relative_path(self, name: str) -> bool:
        """Return whether `name` is the path of a file, relative to the table's folder."""
        return os.path.isfile((self.root / self.name).parent / name.replace("\\", "/"))  # noqa: PTH113

    def _images(self, names: pd.Series, split: str, layout: DetectedLayout) -> Keys:
        """Return the source's key `images`, if it needs one.

        That is the deepest folder in which the most names match exactly one file.
        """
        if (names == EMBEDDED).all() or 2 * sum(map(self._is_relative_path, names)) > len(names):
            return {}
        if any(len(self.index().matches(name)) > 1 for name in names[names.duplicated()]):
            return {"images": "."}  # Reading the source will report the ambiguity.
        counts: Counter[str] = Counter()
        for name in names.unique():
            files = map(PurePosixPath, self.index().matches(name))
            folders = Counter(str(folder) for file in files for folder in file.parents)
            counts.update(folder for folder, files in folders.items() if files == 1)
        most = max(counts.values(), default=0)
        best = [folder for folder in counts if counts[folder] == most]
        above = {str(parent) for folder in best for parent in PurePosixPath(folder).parents}
        nearest = [folder for folder in best if folder not in above]
        nearest.sort(key=lambda folder: (split_named(folder) != split, named_as_mask(folder)))
        if len(nearest) > 1:
            layout.notes.append(
                f"The {split} images of {self.name} are taken from {nearest[0]}. "
                f"{first_few(nearest[1:])} has files of the same names: the key images chooses."
            )
        return {"images": nearest[0] if nearest else "."}
