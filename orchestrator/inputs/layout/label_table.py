"""A table that names images and their classes, and the sources that read it."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from adaptation.data.classes import fold
from adaptation.data.column_roles import (
    SPLIT_NAMES,
    USUAL_NAMES,
    guess_label,
    guess_path,
    guess_split,
    hints_at_classes,
)
from adaptation.data.files import shards
from adaptation.data.headers import column_key
from adaptation.data.image_index import ImageIndex
from adaptation.data.labels import as_flags
from adaptation.data.parquet import EMBEDDED
from adaptation.data.tables import read_table
from adaptation.data.usual_names import named_as_mask, split_named, words
from adaptation.errors import InputError, counted, some
from orchestrator.inputs.layout.findings import Findings, Keys, as_yaml, only_at_top


class NoLabelTable(InputError):
    """Why a table is of no use, in words that hold for any such table."""


@dataclass(frozen=True)
class LabelTable:
    """`name` is its path or pattern from the `root`, and `index` gives the images below that.

    `known_label` is where the training table has its classes, which the others may be too short
    to show.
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
            raise NoLabelTable("a form for a competition's answers")
        parts = [read_table(file, USUAL_NAMES) for file in shards(root / name)]
        found = cls(root, name, pd.concat(parts, ignore_index=True), index, known_label)
        if found.path_column is None:
            raise NoLabelTable("no column names images that are here")
        if not found.readings:
            raise NoLabelTable("no column looks like classes. If one is, name it in columns.label")
        if len(found.classes) < 2 and len(found.readings[0]) == 1:
            raise NoLabelTable("all its images have one label")
        return found

    @cached_property
    def path_column(self) -> str | None:
        return guess_path(
            self.table, lambda name: self._beside(name) or bool(self.index().matches(name))
        )

    @cached_property
    def split_column(self) -> tuple[str, dict[str, str]] | None:
        return guess_split(self.table)

    @cached_property
    def readings(self) -> list[list[str]]:
        """The columns that may be the label, from the likeliest on."""
        if self.known_label and set(self.known_label) <= set(self.table):
            return [self.known_label]
        split = [self.split_column[0]] if self.split_column else []
        return guess_label(self.table, [str(self.path_column), *split])

    @property
    def classes(self) -> set[str]:
        """Folded."""
        label = self.readings[0]
        return set(map(fold, label if len(label) > 1 else self.table[label[0]].unique())) - {""}

    @property
    def split(self) -> str | None:
        """The one that its own name speaks of, or else its folder's."""
        named = map(split_named, reversed(PurePosixPath(self.name).parts))
        return next(filter(None, named), None)

    @property
    def names(self) -> pd.Series:
        return self.table[self.path_column]

    def files(self) -> set[str]:
        """The images below the root that it may mean."""
        return {file for name in self.names.unique() for file in self.index().matches(name)}

    def outweighs_folders(self) -> bool:
        """Whether it is likelier to have the classes than the folders of its images are."""
        label, folders = (
            self.readings[0],
            {PurePosixPath(file).parent.name for file in self.files()},
        )
        return (
            len(label) > 1
            or hints_at_classes(label[0])
            or not self.classes.isdisjoint(map(fold, folders))
            or len({tuple(words(folder)) for folder in folders}) <= 1  # As batch1 and batch2.
        )

    def sources(self, found: Findings) -> dict[str, Keys]:
        """By split. Each choice is noted in `found`."""
        guessed, label = self.split_column, self.readings[0]
        columns: Keys = {"path": self.path_column, "label": label[0] if len(label) == 1 else label}
        for name in self.table:
            if column_key(name) in ("group", "subgroup"):
                columns[column_key(name)] = name
        if guessed:
            columns["split"] = guessed[0]
        found.notes.append(self._describe(columns))
        source = {"path": self.name, "columns": columns}
        if guessed:
            return self._by_column(source, guessed[1], found)
        for name in (name for name in self.table if column_key(name) in SPLIT_NAMES):
            if self.table[name].nunique() > 1 and [name] != label:
                found.notes.append(
                    f"No value of {as_yaml(name)} is a usual name for training, so all rows are "
                    "used. To split by it, name it in columns.split, and give each source a split."
                )
        split = self.split or "train"
        return self._by_folder(source) or {split: source | self._images(self.names, split, found)}

    def _describe(self, columns: Keys) -> str:
        label, *rivals = self.readings
        note = f"In {self.name}, the images are in {as_yaml(self.path_column)}, and the classes in "
        note += as_yaml(label[0]) if len(label) == 1 else f"the one-hot columns {some(label)}"
        if rivals:
            note += f". They might be in {' or '.join(map(some, rivals))}: columns.label chooses"
        if unused := [name for name in self.table if name not in (*label, *columns.values())]:
            note += f". Columns that are not used: {some(unused, 10)}"
        return f"{note}."

    def _by_column(self, source: Keys, meant: dict[str, str], found: Findings) -> dict[str, Keys]:
        values, sources = self.table[source["columns"]["split"]], {}
        for value, rows in sorted(values.groupby(values.map(fold)), key=lambda pair: -len(pair[1])):
            split = meant.get(value := rows.iloc[0])
            if split and split not in sources and self._labelled(rows.index):
                images = self._images(self.names[rows.index], split, found)
                sources[split] = source | {"split": value} | images
            else:
                found.notes.append(
                    f"Left out {counted(len(rows), 'row')} of {self.name} whose split is "
                    f"{as_yaml(value)}{'' if self._labelled(rows.index) else ', with no labels'}."
                )
        return sources

    def _by_folder(self, source: Keys) -> dict[str, Keys]:
        """For a table of all the images, whose paths lead into a folder for each split."""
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
        cells = self.table.loc[rows, self.readings[0]]
        return bool((cells.apply(as_flags) if cells.shape[1] > 1 else cells != "").any(axis=None))

    def _beside(self, name: str) -> bool:
        """Whether it is the path of a file, from the table's folder."""
        return os.path.isfile((self.root / self.name).parent / name.replace("\\", "/"))  # noqa: PTH113

    def _images(self, names: pd.Series, split: str, found: Findings) -> Keys:
        """The key `images`, if needed: the nearest folder in which the most names mean one file."""
        if (names == EMBEDDED).all() or 2 * sum(map(self._beside, names)) > len(names):
            return {}
        if any(len(self.index().matches(name)) > 1 for name in names[names.duplicated()]):
            return {"images": "."}  # Each row may mean another file, which reading it will say.
        counts: Counter[str] = Counter()
        for name in names.unique():
            folders = Counter(
                str(folder)
                for file in self.index().matches(name)
                for folder in PurePosixPath(file).parents
            )
            counts.update(folder for folder, files in folders.items() if files == 1)
        most = max(counts.values(), default=0)
        best = [folder for folder in counts if counts[folder] == most]
        above = {str(parent) for folder in best for parent in PurePosixPath(folder).parents}
        nearest = [folder for folder in best if folder not in above]
        nearest.sort(key=lambda folder: (split_named(folder) != split, named_as_mask(folder)))
        if len(nearest) > 1:
            found.notes.append(
                f"The {split} images of {self.name} are taken from {nearest[0]}. "
                f"{some(nearest[1:])} has files of the same names: the key images chooses."
            )
        return {"images": nearest[0] if nearest else "."}
