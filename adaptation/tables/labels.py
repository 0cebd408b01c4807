"""One class for each row of a table, from a column of names or from one-hot columns."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from itertools import filterfalse, pairwise

import pandas as pd

from adaptation.errors import InputError, first_few
from adaptation.names import name_key, words

NO_MULTI_LABEL = "Multi-label data is not supported: give each image one class"
_FLAGS = {"1": True, "1,0": True, "true": True, "0": False, "0,0": False, "false": False, "": False}
# A list as Python, JSON or NumPy prints it, and as Label Studio wraps it.
_BRACKETED = re.compile(r'(?:\{"choices":\s*)?(?:\[(.*)\]|\((.*)\)|\{(.*)\})\}?', re.S)
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'""")
_LIST_MARK = re.compile(r"[|;\n]")  # These are rare within a class's name,
_ANY_MARK = re.compile(r"[|;\n,+&/#]| and ")  # and these others are not.
_INVISIBLE = r"\x00|\x1b\[[0-9;]*m"  # The padding of a fixed width, and a terminal's colours.
_DECIMAL = re.compile(r"\d+,\d+")
_TAG_COLUMNS = {"tags", "attributes", "keywords", "genres", "findings"}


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
        raise InputError(f"there are several labels on {row} {lines}. {NO_MULTI_LABEL}.")
    return flags.idxmax(axis=1).where(counts == 1, "")


def single_labels(cells: pd.Series, column: str, row: str, classes: Collection[str]) -> pd.Series:
    """Return each cell's one label, which may be the only item of a list.

    Cells that have several are refused, unless they are among the declared `classes`.
    """
    declared, cells = set(map(name_key, classes)), cells.str.replace(_INVISIBLE, "", regex=True)
    items = {c: [c] if name_key(c) in declared else _listed(c) for c in cells.unique()}
    labels = cells.map({cell: cell if own[1:] else "".join(own) for cell, own in items.items()})
    keys = {label: name_key(label) for label in labels.unique() if label}
    known = set(keys.values())
    several = (_punctuated(known) | _spaced(known, column, keys.keys() == known)) - declared
    lists = {cell for cell, own in items.items() if own[1:]}
    lists |= {label for label, key in keys.items() if key in several}
    if len(found := labels[labels.isin(lists)]):
        names = found.unique()
        keep = json.dumps({name: name for name in names[:3]}, ensure_ascii=False)
        raise InputError(
            f"there are several labels on {row} {first_few(list(map(str, found.index)))}, such as "
            f"{names[0]!r}. {NO_MULTI_LABEL}. If such a cell is one class, add class_map: {keep}"
            f"{', and likewise for the others' * (len(names) > 3)}. "
            "To drop its images, map it to null."
        )
    return labels


def _listed(cell: str) -> list[str]:
    """Return the distinct items of a cell that is a list in brackets, or else the cell alone."""
    if not (match := _BRACKETED.fullmatch(cell)):
        return [cell]
    inner = "".join(filter(None, match.groups()))
    if inner.lstrip().startswith(("'", '"')) and (quoted := _QUOTED.findall(inner)):
        return list(dict.fromkeys(map("".join, quoted)))
    numbers = re.fullmatch(r"[\d\s,.-]*", inner)
    items = [item.strip() for item in re.split(r"[\s,]+" if numbers else ",", inner) if item]
    return list(dict.fromkeys(items)) if items[1:] or (numbers and cell[0] == "[") else [cell]


def _punctuated(labels: set[str]) -> set[str]:
    """Return the labels that are lists with a mark between their items, such as "oak|pine".

    Marks also occur within names, as in "tench, Tinca tinca" or "Plantae;Fagaceae;Quercus". There,
    a part is no label by itself, and always follows the same part.
    """
    parts = {label: [part.strip() for part in _ANY_MARK.split(label)] for label in labels}
    parts = {label: own for label, own in parts.items() if len(own) > 1 and all(own)}
    follows = defaultdict(set)
    for label in labels:
        for previous, part in pairwise(["", *parts.get(label, [label])]):
            follows[part].add(previous)
    mixed = {label for label, own in parts.items() if any(len(follows[part]) > 1 for part in own)}
    lists = mixed if 4 * len(mixed) >= len(labels) else set()
    for label, own in parts.items():
        by_rare_mark = map(str.strip, _LIST_MARK.split(label)) if _LIST_MARK.search(label) else ()
        if labels.issuperset(own) or not labels.isdisjoint(by_rare_mark):
            lists.add(label)
    # "1,5" is a number, unless another label such as "1,5,7" shows that commas separate.
    return (
        lists
        if any(x.count(",") > 1 for x in lists)
        else set(filterfalse(_DECIMAL.fullmatch, lists))
    )


def _spaced(labels: set[str], column: str, lower_case: bool) -> set[str]:
    """Return the labels that are lists of words, such as "clear forest river".

    Most names with spaces are single classes, so a quarter of the labels must show otherwise: by
    words that are all labels or all numbers, or by adding words to another label while the words
    combine freely. In a column such as `tags`, a shared word is enough.
    """
    spaced = {label: label.split() for label in labels if " " in label}
    having = defaultdict(set)
    for label in labels:
        for word in label.split():
            having[word].add(label)
    if _TAG_COLUMNS.intersection(words(column)):
        return {x for x, own in spaced.items() if any(len(having[word]) > 1 for word in own)}
    evident = {
        label
        for label, own in spaced.items()
        if labels.issuperset(own) or all(map(str.isdigit, own))
    }
    if 4 * len(evident) >= len(labels):
        return evident
    extended = {
        each
        for label, own in spaced.items()
        if lower_case and (shorter := " ".join(own[:-1])) in labels
        for each in (label, shorter)
    }
    pairs = {pair for own in spaced.values() for pair in pairwise(own)}
    free = (not (having[a] <= having[b] or having[b] <= having[a]) for a, b in pairs)
    return set(spaced) if 4 * len(extended) >= len(labels) and any(free) else set()
