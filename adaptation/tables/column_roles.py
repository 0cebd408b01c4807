"""Guessing what a table's columns hold, for `init` and for error messages. `run` never guesses."""

from collections.abc import Callable, Collection, Sequence

import pandas as pd

from adaptation.images.formats import named_as_image
from adaptation.names import name_key, named_as_mask, split_named, words
from adaptation.tables.headers import column_key
from adaptation.tables.labels import as_flags
from adaptation.tables.parquet import EMBEDDED

# Usual column names, each list with the likeliest first.
PATH_NAMES = (
    *("path", "file_name", "filename", "filepath", "file_path", "filepaths", "image_path"),
    *("img_path", "file", "image", "img", "images", "image_name", "image_id", "fname", "id"),
)
LABEL_NAMES = (
    *("label", "labels", "class", "class_name", "classname", "label_name", "category", "target"),
    *("choice", "diagnosis", "dx", "species", "breed", "class_id", "classid", "category_id", "y"),
)
SPLIT_NAMES = ("split", "set", "subset", "partition", "usage", "phase", "stage", "fold", "data_set")
USUAL_NAMES = (*PATH_NAMES, *LABEL_NAMES, "group", "subgroup", "split")

_ID_WORDS = {"id", "uid", "patient", "subject", "lesion", "case", "study", "series", "session"}
_ID_WORDS |= {"video", "slide", "specimen", "individual", "person", "user", "sequence", "seq"}
_ABOUT_THE_FILE = {"width", "height", "size", "format", "date", "time", "created", "updated", "url"}
_ABOUT_THE_FILE |= {"annotator", "annotation", "author", "photographer", "license", "licence"}
_SAMPLE = 200


def _rank(name: str, usual: Sequence[str]) -> int:
    return usual.index(column_key(name)) if column_key(name) in usual else len(usual)


def _distinct(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, ~table.columns.duplicated()]


def guess_path(table: pd.DataFrame, finds: Callable[[str], bool] | None = None) -> str | None:
    """Return the column that most likely names the images, or None.

    `finds` says whether a name matches a file. Without it, the column's name and suffixes decide.
    """
    ranks = {}
    for name, cells in _distinct(table).iloc[:: max(len(table) // _SAMPLE, 1)].items():
        rank, values = _rank(name, PATH_NAMES), set(cells) - {""}
        usual, suffixed = rank < len(PATH_NAMES), any(map(named_as_image, values))
        if values == {EMBEDDED}:
            found = len(cells) if usual else 0
        elif finds is None:
            found = len(values) if usual or suffixed else 0
        else:
            found = sum(map(finds, values))
        if 2 * found >= len(values) and found and (usual or suffixed or 2 * found > len(cells)):
            ranks[name] = not named_as_mask(name), suffixed, found, values != {EMBEDDED}, -rank
    return max(ranks, key=ranks.__getitem__, default=None)


def guess_split(table: pd.DataFrame) -> tuple[str, dict[str, str]] | None:
    """Return the column that assigns rows to splits and the split of each value, or None."""
    table = _distinct(table)
    for name in sorted(table, key=lambda name: _rank(name, SPLIT_NAMES)):
        values = list(table[name].value_counts().index.drop("", errors="ignore"))
        if column_key(name) in LABEL_NAMES or not 1 < len(values) <= 10:
            continue
        meant = {value: split for value in values if (split := split_named(value))}
        if (flagged := split_named(name)) and as_flags(pd.Series(values)).notna().all():
            other = "test" if flagged == "train" else "train"  # As in is_train, or is_valid.
            flags = zip(values, as_flags(pd.Series(values)), strict=True)
            meant = {value: flagged if flag else other for value, flag in flags}
            if set(words(name)) == {"train"}:  # A one-hot column for the class "train".
                continue
        if "train" in meant.values() and (
            column_key(name) in SPLIT_NAMES or len(set(meant.values())) > 1
        ):
            return name, meant
    return None


def guess_label(table: pd.DataFrame, taken: Collection[str]) -> list[list[str]]:
    """Return the plausible label columns, likeliest first.

    Each is one column, or several one-hot.
    """
    free = _distinct(table).drop(columns=list(taken))
    named = [name for name in free if column_key(name) in LABEL_NAMES and (free[name] != "").any()]
    options = [[name] for name in sorted(named, key=lambda name: _rank(name, LABEL_NAMES))]
    if one_hot := _one_hot(free.drop(columns=named)):
        options.append(one_hot)
    if options:
        return options
    others = [name for name in free if _may_be_classes(name, free[name])]
    return [[name] for name in sorted(others, key=lambda name: not hints_at_classes(name))]


def hints_at_classes(name: str) -> bool:
    return not {column_key(name), *words(name)}.isdisjoint(LABEL_NAMES)


def _may_be_classes(name: str, cells: pd.Series) -> bool:
    own = set(words(name))
    about_else = own & (_ABOUT_THE_FILE | _ID_WORDS | {"group", "subgroup", *SPLIT_NAMES})
    repeats = 2 <= cells.nunique() <= len(cells) / 2
    return repeats and (hints_at_classes(name) or not about_else)


def _one_hot(table: pd.DataFrame) -> list[str]:
    """Return the longest run of 0/1 columns that has exactly one 1 in each row."""
    flags = {name: as_flags(cells) for name, cells in table.items() if cells.nunique() <= 6}
    names = [name for name in flags if flags[name].notna().all() and (table[name] != "").any()]
    exact = []
    for start in range(len(names)):
        total = pd.Series(0, table.index)
        for stop, name in enumerate(names[start:], start + 1):
            if (total := total + flags[name].astype(int)).max() > 1:
                break
            if total.min() == 1 and stop - start > 1:
                exact.append(names[start:stop])
    # Flags that overlap are multi-label data, which reading them will then say.
    return max(exact, key=len, default=names if len(names) > 2 else [])


def id_columns(table: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Return the columns that look like a patient's or an object's id.

    Their values repeat, and either their name suggests an id or each value has only one class.
    """
    table, classes, found = _distinct(table), labels.map(name_key), []
    for name, cells in table.items():
        filled = cells[cells != ""]
        own, count = set(words(name)), filled.nunique()
        if not 2 <= count < len(filled) or own & _ABOUT_THE_FILE:
            continue
        if filled.groupby(classes).nunique().max() == 1:  # Another name for the class.
            continue
        small = len(filled) / 20 <= count <= len(filled) / 1.5 and count >= 2 * classes.nunique()
        if own & _ID_WORDS or (small and classes.groupby(filled).nunique().max() == 1):
            found.append(name)
    return table[found]
