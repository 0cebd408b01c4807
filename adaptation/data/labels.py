"""One class for each row of a table, from a column of names or from one-hot columns."""

import re
from collections.abc import Collection

import pandas as pd

from adaptation.data.classes import fold
from adaptation.errors import InputError, some

_FLAGS = {"1": True, "1,0": True, "true": True, "0": False, "0,0": False, "false": False, "": False}
_QUOTED_LIST = re.compile(r"""\[\s*['"].*['"]\s*,?\s*['"].*\]""")
_UNSUPPORTED = "Multi-label data is not supported: give each image one class"


def as_flags(cells: pd.Series) -> pd.Series:
    """True, False, or missing where a cell is neither."""
    return cells.map({cell: _FLAGS.get(fold(cell)) for cell in cells.unique()}).astype("boolean")


def one_hot_labels(columns: pd.DataFrame, row: str) -> pd.Series:
    """The name of the column that is set, or empty if none is. Messages call a line a `row`."""
    flags = columns.apply(as_flags)
    for name in flags:
        if len(odd := columns[name][flags[name].isna()]):
            raise InputError(
                f'the one-hot column "{name}" should hold 0 or 1, but is "{odd.iloc[0]}" on '
                f"{row} {odd.index[0]}."
            )
    counts = flags.sum(axis=1)
    if len(several := counts.index[counts > 1]):
        lines = some(list(map(str, several)))
        raise InputError(f"there are several labels on {row} {lines}. {_UNSUPPORTED}.")
    return flags.idxmax(axis=1).where(counts == 1, "")


def require_single_labels(labels: pd.Series, row: str, classes: Collection[str]) -> None:
    """Refuse cells that list several labels, unless they are among the declared `classes`."""
    names = set(labels) - {""}
    known = set(map(fold, names))
    lists = {name for name in names if _is_list(name, known)}
    # One "apple pie" among many foods is a class, even beside "apple" and "pie".
    spaced = {name for name in names if " " in name and known.issuperset(fold(name).split())}
    if 4 * len(spaced) >= len(names):
        lists |= spaced
    lists = {name for name in lists if fold(name) not in set(map(fold, classes))}
    if len(found := labels[labels.isin(lists)]):
        raise InputError(
            f"there are several labels on {row} {some(list(map(str, found.index)))}, such as "
            f'"{found.iloc[0]}". {_UNSUPPORTED}. If that is one class, name it in class_map.'
        )


def _is_list(name: str, known: set[str]) -> bool:
    """Commas also occur within names, as in "tench, Tinca tinca", so they need more evidence."""
    by_bars, by_commas = (list(map(fold, re.split(mark, name))) for mark in ("[|;]", ","))
    return (
        bool(_QUOTED_LIST.search(name))
        or (len(by_bars) > 1 and not known.isdisjoint(by_bars))
        or (
            len(by_commas) > 1
            and not re.fullmatch(r"\d+,\d+", name)
            and known.issuperset(by_commas)
        )
    )
