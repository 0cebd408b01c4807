"""Turning the rows of a table into a listing of images."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.names import SPLITS
from adaptation.sources.declared_splits import in_split, split_folders
from adaptation.sources.folders import Exclusion
from adaptation.sources.listing import ID, Listing
from adaptation.sources.named_files import find_files
from adaptation.sources.options import ReadOptions
from adaptation.sources.path_pattern import with_fields
from adaptation.tables.column_roles import (
    guess_label,
    guess_path,
    guess_split,
    id_columns,
    is_missing,
    splits_meant,
)
from adaptation.tables.labels import one_hot_labels, single_labels
from adaptation.tables.parquet import EMBEDDED, unpack_images
from adaptation.tables.reader import find_column, word_for_row
from adaptation.tables.webdataset import MEMBER

_NO_ROWS = "it has no rows. Add a row for each image."


@dataclass(frozen=True)
class ImageTable:
    """A table of text that names images in `folder`. `file` is None for a DataFrame."""

    table: pd.DataFrame
    folder: Path
    file: Path | None
    options: ReadOptions

    def listing(self, classes: Collection[str]) -> Listing:
        """Return the table's images.

        `classes` are labels that the user declared to be one class.
        """
        if self.table.empty:
            raise InputError(_NO_ROWS)
        used = self._used_columns()
        cells = pd.DataFrame({role: self.table[names[0]] for role, names in used.items()})
        if len(used.get("label", ())) > 1:
            cells["label"] = one_hot_labels(self.table[used["label"]], self._row)
        cells = cells[(cells != "").any(axis=1)]
        unused = self.table.drop(columns=[name for names in used.values() for name in names])
        ids = self._ids(unused.loc[cells.index], cells)
        cells, notes = self._in_split(cells, unused)
        if cells.empty:
            raise InputError(_NO_ROWS)
        if self.file and (cells.path == EMBEDDED).all():
            cells = cells.assign(path=unpack_images(self.file, used["path"][0]))
        cells = cells.reindex(
            columns=["path", "label", "group", "subgroup", "split"], fill_value=""
        )
        self._require_filled(cells.path)
        if labelled := "label" in used and "label" not in self.options.pattern_fields:
            self._refuse_merged_cells(cells.label)

        exclusion, search = Exclusion(self.options.exclude), bool(self.options.images)
        files, matched = find_files(cells.path, self.folder, search, exclusion, self._lines)
        names = self.table[MEMBER][cells.index] if MEMBER in self.table else files
        excluded = names.map(exclusion.covers).astype(bool)
        if (cells := cells[~excluded]).empty:
            raise InputError("exclude leaves no image. Make its patterns narrower.")
        if labelled:
            cells["label"] = single_labels(cells.label, used["label"][0], self._row, classes)
        if (cells.group != "").any():
            self._require_filled(cells.group[cells.label != ""] if labelled else cells.group)

        paths = [str(self.folder / file) for file in files[~excluded]]
        if self.options.columns.split and not self.options.split and (cells.split == "").all():
            cells["split"], _ = split_folders(paths)
        table = cells.assign(path=paths).rename(columns={"path": "image"}).join(ids.add_prefix(ID))
        table = table.assign(**{MEMBER: names}) if MEMBER in self.table else table
        if len(ids.columns):
            notes += (
                f"images with one {' or '.join(ids.columns)} are kept together. To decline that, "
                "give the source columns: {group: null}.",
            )
            if (cells.group == "").all():
                table["group"] = ids.iloc[:, 0]
        listing = Listing(table.reset_index(drop=True), notes=notes + matched, from_table=labelled)
        if pattern := self.options.pattern:
            listing = with_fields(listing, list(names[~excluded]), pattern, self.options.split)
        return exclusion.annotate(listing, list(names[excluded]))

    @property
    def _row(self) -> str:
        return word_for_row(self.file)

    @property
    def _split(self) -> str | None:
        """The value that the split column must have. A pattern's split takes the column's place."""
        return None if "split" in self.options.pattern_fields else self.options.split

    def _lines(self, index: pd.Index) -> str:
        return f"{self._row} {first_few(list(map(str, index)))}"

    def _used_columns(self) -> dict[str, list[str]]:
        """Return the table's columns for each role, such as `path` or `label`.

        A column may be absent only if the source neither names nor needs it.
        """
        columns, used = self.options.columns, {}
        needed = {"path", *columns.model_fields_set, *(["split"] if self._split else [])}
        for role, given in columns:
            names = [given] if isinstance(given, str) else list(given or ())
            if role == "path" and role not in columns.model_fields_set:
                names = [self._usual_path()]
            found = {name: find_column(self.table, name) for name in names}
            absent = [name for name, column in found.items() if column is None]
            if absent and role in needed:
                raise InputError(self._no_column(role, absent[0]))
            if found and not absent:
                used[role] = list(map(str, found.values()))
        return used

    def _usual_path(self) -> str:
        """Return the default column of images: `path`, or the one in Hugging Face's formats."""
        first = self.table.head(1)
        embedded = [str(name) for name, cells in first.items() if list(cells) == [EMBEDDED]]
        usual = ["path", "file_name", *(embedded if len(embedded) == 1 else [])]
        return next((name for name in usual if find_column(self.table, name)), "path")

    def _no_column(self, role: str, name: str) -> str:
        guesses: dict[str, object] = {role: "NAME"}
        if role == "path" and (path := guess_path(self.table)):
            guesses = {"path": path}
            if label := guess_label(self.table, taken=[path]):
                guesses["label"] = label[0][0] if len(label[0]) == 1 else label[0]
        return (
            f'it has no column "{name}", only {first_few(list(self.table.columns), 20)}. Name the '
            f"right one in the source, as in columns: {json.dumps(guesses, ensure_ascii=False)}"
        )

    def _ids(self, unused: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
        """Return the unused columns that identify groups, unless the source declines those."""
        names = []
        if self.options.columns.group is not None:
            labels = cells.label if "label" in cells else pd.Series("", cells.index)
            names = id_columns(unused, labels, subjects_only="group" in cells)
        return unused[names].map(lambda cell: "" if is_missing(cell) else cell)

    def _in_split(
        self, cells: pd.DataFrame, unused: pd.DataFrame
    ) -> tuple[pd.DataFrame, tuple[str, ...]]:
        """Return the rows of the wanted split, with any notes.

        If none is wanted, `split` says which each row declares, and rows of no known one are left
        out.
        """
        wanted, columns = self._split, self.options.columns
        if "split" not in cells and columns.split and (guessed := guess_split(unused)):
            cells = cells.assign(split=unused[guessed[0]])
            meant = guessed[1]
        elif "split" in cells:
            meant = splits_meant(str(columns.split), cells.split)
        elif wanted:
            raise InputError(f'split is "{wanted}", but columns.split names no column.')
        else:
            return cells, ()
        values, present = cells.split, sorted(set(cells.split) - {""})
        if wanted:
            kept = in_split(values, wanted)
            blank = cells.index[values == ""]
            notes = (f"left out {self._lines(blank)}, with no split.",) if len(blank) else ()
            return cells[kept].assign(split=""), notes
        if len(present) < 2 and (values != "").all():
            return cells.assign(split=""), ()
        if not meant:
            if "split" in columns.model_fields_set:
                raise InputError(
                    f"its splits are {first_few(present)}. Choose one with the key split, or set "
                    "columns.split to null."
                )
            note = f"none of the splits {first_few(present)} is named as held out, so all are used."
            return cells.assign(split=""), (note,)
        unnamed = "" if "train" in meant.values() else "train"
        declared = values.map(lambda value: meant.get(value, unnamed))
        labelled = cells.label != "" if "label" in cells else declared != ""
        kept = declared.isin(SPLITS) & labelled.groupby(declared).transform("any")
        rest = first_few([f'"{value}"' for value in values[~kept].unique()])
        note = f"left out {plural((~kept).sum(), 'row')} of an unknown or unlabelled split: {rest}."
        return cells.assign(split=declared)[kept], () if kept.all() else (note,)

    def _require_filled(self, column: pd.Series) -> None:
        if len(blank := column.index[column == ""]):
            raise InputError(
                f"{column.name} is empty on {self._lines(blank)}. Fill it in, or remove the row."
            )

    def _refuse_merged_cells(self, labels: pd.Series) -> None:
        """Refuse empty labels if they look like merged cells: a class, and then rows without."""
        filled, by_hand = labels != "", self.file is None or self._row == "line"
        if (
            by_hand
            and filled.any()
            and (labels[filled].is_unique or not (filled & filled.shift(fill_value=False)).any())
        ):
            self._require_filled(labels)
