"""One class for each row of a table, from a column of names or from one-hot columns."""

import re
from collections.abc import Collection

import pandas as pd

from adaptation.errors import InputError, first_few
from adaptation.names import name_key

_FLAGS = {"1": True, "1,0": True, "true": True, "0": False, "0,0": False, "false": False, "": False}
_QUOTED_LIST = re.compile(r"""\[\s*['"].*['"]\s*,?\s*['"].*\]""")
_UNSUPPORTED = "Multi-label data is not supported: give each image one class"


def as_flags(cells: pd.Series) -> pd.Series:
    """Parse cells such as 1, 0 and true as booleans. Any other cell becomes missing."""
    return cells.map({c: _FLAGS.get(name_key(c)) for c in cells.unique()}).astype("boolean")


def one_hot_labels(columns: pd.DataFrame, row: str) -> pd.Series:
    """Return the name of each row's set column, or "". `row` is the word for a row in messages."""
    flags = columns.apply(as_flags)
    for name in flags:
        if len(odd := columns[name][flags[name].isna()]):
            raise InputError(
                f'the one-hot column "{name}" should hold 0 or 1, but is "{odd.iloc[0]}" on '
                f"{row} {odd.index[0]}."
            )
    counts = flags.sum(axis=1)
    if len(several := counts.index[counts > 1]):
        lines = first_few(list(map(str, several)))
        raise InputError(f"there are several labels on {row} {lines}. {_UNSUPPORTED}.")
    return flags.idxmax(axis=1).where(counts == 1, "")


def require_single_labels(labels: pd.Series, row: str, classes: Collection[str]) -> None:
    """Refuse cells that list several labels, unless they are among the declared `classes`."""
    names = set(labels) - {""}
    known = set(map(name_key, names))
    lists = {name for name in names if _is_list(name, known)}
    # One "apple pie" among many foods is a class, even beside "apple" and "pie".
    spaced = {name for name in names if " " in name and known.issuperset(name_key(name).split())}
    if 4 * len(spaced) >= len(names):
        lists |= spaced
    declared = set(map(name_key, classes))
    lists = {name for name in lists if name_key(name) not in declared}
    if len(found := labels[labels.isin(lists)]):
        raise InputError(
            f"there are several labels on {row} {first_few(list(map(str, found.index)))}, such as "
            f'"{found.iloc[0]}". {_UNSUPPORTED}. If that is one class, name it in class_map.'
        )


def _is_list(name: str, known: set[str]) -> bool:
    """Return whether a label looks like a list of the `known` labels.

    Commas also occur within names, as in "tench, Tinca tinca", so with those all parts must be
    known.
    """
    by_bars, by_commas = (list(map(name_key, re.split(mark, name))) for mark in ("[|;]", ","))
    if _QUOTED_LIST.search(name) or (len(by_bars) > 1 and not known.isdisjoint(by_bars)):
        return True
    return len(by_commas) > 1 and not re.fullmatch(r"\d+,\d+", name) and known.issuperset(by_commas)
