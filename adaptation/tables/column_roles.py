"""Guessing what a table's columns hold."""

from collections import defaultdict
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

_SUBJECTS = {"patient", "subject", "lesion", "case", "study", "series", "session", "video", "slide"}
_SUBJECTS |= {"specimen", "individual", "person", "participant", "user", "sequence", "seq", "clip"}
_SUBJECTS |= {"serial"}
_ID_SUFFIXES = {"id", "uid", "uuid", "no", "nr", "num", "number", "code", "name", "instance"}
_ID_WORDS = {"id", "uid", *_SUBJECTS}
_FEWEST_IDS = 10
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
            # Row numbers match files such as 0007.jpg too, but not the right ones.
            stored, counter = values != {EMBEDDED}, _counts_rows(table[name])
            counter &= column_key(name) in ("id", "index") or not usual
            ranks[name] = not named_as_mask(name), suffixed, not counter, found, stored, -rank
    return max(ranks, key=ranks.__getitem__, default=None)


def _counts_rows(cells: pd.Series) -> bool:
    texts = list(cells.to_numpy().ravel())
    return any(texts == list(map(str, range(start, start + len(texts)))) for start in (0, 1))


def guess_split(table: pd.DataFrame) -> tuple[str, dict[str, str]] | None:
    """Return the column that assigns rows to splits and the split of each value, or None."""
    table = _distinct(table)
    for name in sorted(table, key=lambda name: _rank(name, SPLIT_NAMES)):
        if column_key(name) in LABEL_NAMES or not 1 < table[name].nunique() <= 11:
            continue
        meant = splits_meant(name, table[name])
        if "train" in meant.values() and (
            column_key(name) in SPLIT_NAMES or len(set(meant.values())) > 1
        ):
            return name, meant
    return None


def splits_meant(name: str, cells: pd.Series) -> dict[str, str]:
    """Return the split that each value of the column `name` stands for, where that is known."""
    values = list(cells.value_counts().index.drop("", errors="ignore"))
    flags = as_flags(pd.Series(values, dtype=str))
    if not (flagged := split_named(name)) or flags.isna().any():
        return {value: split for value in values if (split := split_named(value))}
    if set(words(name)) == {"train"}:  # A one-hot column for the class "train".
        return {}
    other = "test" if flagged == "train" else "train"  # As in is_train, or is_valid.
    return {value: flagged if flag else other for value, flag in zip(values, flags, strict=True)}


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


def numbered_label_columns(table: pd.DataFrame) -> list[str]:
    """Return columns such as label1 and label2, if they give any row two of the same classes."""
    alike = defaultdict(list)
    for name in filter(hints_at_classes, _distinct(table)):
        alike[tuple(words(name))].append(name)
    for first, second, *rest in (names for names in alike.values() if len(names) > 1):
        own, other = _distinct(table)[first], _distinct(table)[second]
        if as_flags(own).isna().any() and ((other != "") & (other != own) & other.isin(own)).any():
            return [first, second, *rest]
    return []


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


def id_columns(table: pd.DataFrame, labels: pd.Series, subjects_only: bool) -> list[str]:
    """Return the columns that look like the id of a patient or an object, the coarsest first.

    A name such as patient_id is enough. Unless `subjects_only`, so are values that repeat a few
    times each, if the name has "id" in it or each value has only one class.
    """
    table, classes, counts = _distinct(table), labels.map(name_key), {}
    for name, cells in table.items():
        filled = cells[~cells.map(is_missing)]
        own, count = set(words(name)), filled.nunique()
        if count == 0 or own & _ABOUT_THE_FILE:
            continue
        if own & _SUBJECTS and own <= _SUBJECTS | _ID_SUFFIXES:  # Not patient_age, or lesion_type.
            counts[name] = count
        elif not subjects_only and 2 * classes.nunique() <= count < len(filled):
            pure = classes.groupby(filled).nunique().max() == 1
            if own & {"id", "uid"}:
                found = count >= _FEWEST_IDS or (pure and not hints_at_classes(name))
            else:
                found = pure and len(filled) / 20 <= count <= len(filled) / 1.5
            counts |= {name: count} if found else {}

    def is_category(name: str) -> bool:
        """Return whether a name such as "sequence" or "subject" holds a kind, and not an id."""
        if name_key(name) == "patient" or _ID_SUFFIXES.intersection(words(name)):
            return False
        return counts[name] <= 3 or table[name].groupby(classes).nunique().max() == 1

    return sorted((name for name in counts if not is_category(name)), key=counts.__getitem__)


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty, or holds a usual mark for an unknown value."""
    return cell.casefold() in ("", "-", "?", "na", "n/a", "nan", "none", "null", "unknown")
