"""A table that names images and their classes, and the sources that read it."""

import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.images.archives import image_exists
from adaptation.names import name_key, named_as_mask, split_named, words
from adaptation.sources.classes import class_names
from adaptation.sources.files import shards
from adaptation.sources.matching import ImageIndex, NameIndex
from adaptation.sources.placeholders import placeholders
from adaptation.tables.column_roles import (
    SPLIT_NAMES,
    USUAL_NAMES,
    guess_label,
    guess_path,
    guess_split,
    hints_at_classes,
    numbered_label_columns,
)
from adaptation.tables.headers import column_key
from adaptation.tables.labels import NO_MULTI_LABEL, as_flags
from adaptation.tables.parquet import EMBEDDED
from adaptation.tables.reader import read_tables
from adaptation.tables.webdataset import MEMBER
from orchestrator.init.layout import DetectedLayout, Keys, as_yaml
from orchestrator.init.patterns import Proposal, propose
from orchestrator.init.tree import Tree


class NoLabelTable(InputError):
    """Raised for a table that labels no images. The message gives the reason, but no path."""


class UnusableLabels(InputError):
    """Raised for a table of so many `rows` that has labels, but whose labels cannot be used."""

    def __init__(self, reason: str, rows: int) -> None:
        super().__init__(reason)
        self.rows = rows


@dataclass(frozen=True)
class LabelTable:
    """A table that labels images or lists those of a split, with guesses at what its columns hold.

    `name` is its path or pattern relative to `root`, and `index` returns an index of the images
    below `root`. A held-out table may be too short to guess from, and follows that for `training`.
    """

    root: Path
    name: str
    table: pd.DataFrame
    index: Callable[[], ImageIndex]
    training: "LabelTable | None"

    @classmethod
    def read(
        cls, root: Path, name: str, index: Callable[[], ImageIndex], training: "LabelTable | None"
    ) -> "LabelTable":
        if "submission" in words(name):
            raise NoLabelTable("a competition's sample submission")
        parts = [part for _, part in read_tables(shards(root / name), USUAL_NAMES)]
        cells = pd.concat(parts, ignore_index=True).fillna("").drop(columns=MEMBER, errors="ignore")
        table = cls(root, name, cells, index, training)
        if table.path_column is None:
            reason = "no column names images that are here"
            labels = guess_label(cells, [path]) if (path := guess_path(cells)) else []
            if labels and 1 < len(cells[labels[0]].drop_duplicates()) <= len(cells) / 2:
                raise UnusableLabels(f'{reason}, such as "{cells[path].iloc[0]}"', len(cells))
            raise NoLabelTable(reason)
        if not table.label_options and not table.proposal:
            raise NoLabelTable("no column looks like classes. If one is, name it in columns.label")
        if len(table.classes) < 2:
            raise NoLabelTable(f"its images have {'one label' if table.classes else 'no labels'}")
        if several := numbered_label_columns(cells):
            reason = f"it has labels in {first_few(several)}. {NO_MULTI_LABEL}"
            raise UnusableLabels(f"{reason}, or name one column in columns.label", len(cells))
        return table

    @cached_property
    def path_column(self) -> str | None:
        return guess_path(
            self.table, lambda name: self._is_relative_path(name) or name in self.index()
        )

    @cached_property
    def split_column(self) -> tuple[str, dict[str, str]] | None:
        return guess_split(self.table)

    @cached_property
    def label_options(self) -> list[list[str]]:
        """The plausible label columns, likeliest first. Each is one column, or several one-hot."""
        known = self.training.label_options[:1] if self.training else []
        if known and set(known[0]) <= set(self.table):
            return known if self._labelled(self.table.index, known[0]) else []
        split = [self.split_column[0]] if self.split_column else []
        return guess_label(self.table, [str(self.path_column), *split])

    @cached_property
    def tree(self) -> Tree:
        """The deepest folder that holds the images that it names."""
        return Tree(".", sorted(self.files())).unwrapped

    @cached_property
    def proposal(self) -> Proposal | None:
        """How its images' paths give their classes, if it has no labels but declares a split."""
        if self.label_options or not (self.split or self.split_column):
            return None
        return self.training.proposal if self.training else propose(self.tree)

    @cached_property
    def classes(self) -> set[str]:
        if self.proposal:
            return set(self.proposal.classes(self.tree))
        if len(label := self.label_options[0]) > 1:
            return set(label)
        return set(class_names(set(self.table[label[0]]) - {""}))

    @property
    def split(self) -> str | None:
        """The split that its file's name refers to, or else its folder's name, or None."""
        named = map(split_named, reversed(PurePosixPath(self.name).parts))
        return next(filter(None, named), None)

    @property
    def names(self) -> pd.Series:
        return self.table[self.path_column]

    @cached_property
    def matches(self) -> pd.Series:
        """For each row, the images below the root that it may refer to."""
        found = {name: self.index().match(name).found for name in self.names.unique()}
        return self.names.map(found.__getitem__)

    def files(self) -> set[str]:
        return set().union(*self.matches[~self.names.duplicated()])

    def agrees_with_paths(self) -> bool:
        """Return whether its images' folders or names give the same classes."""
        own = proposal.classes(self.tree) if (proposal := propose(self.tree)) else []
        return set(map(name_key, own)) == set(map(name_key, self.classes))

    def outweighs_folders(self) -> bool:
        """Return whether it is a likelier source of classes than its images' folders are."""
        label = self.label_options[0]
        folders = {PurePosixPath(file).parent.name for file in self.files()}
        return (
            len(label) > 1
            or hints_at_classes(label[0])
            or any(map(NameIndex(self.classes).__contains__, folders))
            or len({tuple(words(folder)) for folder in folders}) <= 1  # As batch1 and batch2.
        )

    def sources(self, layout: DetectedLayout) -> dict[str, Keys]:
        """Return a source for each split that it has, and note each guess in `layout`."""
        guessed, label = self.split_column, next(iter(self.label_options), [])
        columns: Keys = {"path": self.path_column}
        if label:
            columns["label"] = label[0] if len(label) == 1 else label
        for name in self.table:
            if column_key(name) in ("group", "subgroup"):
                columns[column_key(name)] = name
        if guessed:
            columns["split"] = guessed[0]
        layout.notes.append(self._describe(columns))
        source: Keys = {"path": self.name, "columns": columns}
        if self.proposal:
            source |= {"images": self.tree.path} | {"pattern": self.proposal.labels}
            source |= self.proposal.source_keys(self.tree, training=self.training is None)
            layout.notes += [] if self.training else self.proposal.notes
        if guessed:
            return self._by_column(source, guessed[1], layout)
        for name in (name for name in self.table if column_key(name) in SPLIT_NAMES):
            if self.table[name].nunique() > 1 and [name] != label:
                layout.notes.append(
                    f"No value of {as_yaml(name)} is a usual name for training, so all rows are "
                    "used. To split by it, name it in columns.split, and give each source a split."
                )
        split = self.split or "train"
        return self._by_folder(source) or {
            split: source | self._images(self.table.index, split, layout)
        }

    def _describe(self, columns: Keys) -> str:
        if not self.label_options:
            return f"{self.name} lists images without labels, so their paths give the classes."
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
                images = self._images(rows.index, split, layout)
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
        if not ((matches := self.matches).map(len) == 1).all():
            return {}
        above = posixpath.commonpath([posixpath.dirname(each[0]) for each in matches])
        folders = matches.map(lambda each: each[0][len(above) :].lstrip("/").partition("/")[0])
        splits = {split_named(name): name for name in folders.unique()}
        if None in splits or "train" not in splits or not 1 < len(splits) == folders.nunique():
            return {}
        return {
            str(split): source | {"images": above or ".", "pattern": "/{split}/**", "split": own}
            for split, own in splits.items()
            if self._labelled(folders.index[folders == own])
        }

    def _labelled(self, rows: pd.Index, label: list[str] | None = None) -> bool:
        """Return whether any of the rows has a class, in the columns `label` or else its own."""
        if label is None and self.proposal:
            return True
        cells = self.table.loc[rows, label := label or self.label_options[0]]
        if len(label) > 1:
            return bool(cells.apply(as_flags).any(axis=None))
        own = set(self.table[label[0]]) | (self.training.classes if self.training else set())
        return not placeholders(own, in_table=True).issuperset(cells[label[0]])

    def _is_relative_path(self, name: str) -> bool:
        """Return whether `name` is the path of a file, relative to the table's folder."""
        return image_exists((self.root / self.name).parent / name.replace("\\", "/"))

    def _images(self, rows: pd.Index, split: str, layout: DetectedLayout) -> Keys:
        """Return the source's key `images`, if it needs one.

        That is the deepest folder in which the most names match exactly one file.
        """
        if self.proposal or ((names := self.names[rows]) == EMBEDDED).all():
            return {}
        if 2 * sum(map(self._is_relative_path, names)) > len(names):
            return {}
        matches, repeated = self.matches[rows], names.duplicated()
        if any(len(found) > 1 for found in matches[repeated]):
            return {"images": "."}  # Reading the source will report the ambiguity.
        counts: Counter[str] = Counter()
        for found in matches[~repeated]:
            files = map(PurePosixPath, found)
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
