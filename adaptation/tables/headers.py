"""Finding the header among rows of cells, as spreadsheets and people lay them out."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from statistics import median_low

import pandas as pd

from adaptation.errors import InputError
from adaptation.images.formats import named_as_image

Row = tuple[int, list[str]]  # A line's number and its trimmed cells, of which some are filled.
TOP_ROWS = 60  # The header is looked for in this many rows.


def column_key(name: object) -> str:
    """Return the form in which the names of columns are compared."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def known_names(cells: Sequence[str], expected: Collection[str]) -> int:
    """Return how many of the `expected` column names are among the cells."""
    return len(set(map(column_key, cells)).intersection(expected))


def find_header(rows: Sequence[Row], expected: Collection[str]) -> tuple[int, bool]:
    """Return the index of the table's first row, below any title, and whether it is a header.

    That is the row with the most of the `expected` names, or else the first that is nearly full.
    """
    top = [cells for _, cells in rows[:TOP_ROWS]]
    filled = [sum(map(bool, cells)) for cells in top]
    usual = median_low(filled)
    first_image = next((i for i, cells in enumerate(top) if any(map(named_as_image, cells))), None)
    above = range(len(top) if first_image is None else first_image)
    named = [i for i in above if known_names(top[i], expected) and filled[i] >= min(usual, 2)]
    if named:
        return max(named, key=lambda i: (known_names(top[i], expected), filled[i])), True
    full = [i for i in above if filled[i] >= max(usual - 1, min(usual, 2))]
    if first_image is None:
        return full[0], not _is_data(top[full[0]], top[full[0] + 1 :])
    return (full[-1], True) if full else (first_image, False)


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Return whether a row without any usual column name holds data, as "img_1, 3" does.

    A header may have numbers too, for one-hot columns, but not after a name with a digit.
    """
    first, *others = filter(None, cells)
    if re.search(r"\d", first) and (not others or any(map(str.isdigit, others))):
        return True
    named = {(i, cell) for i, cell in enumerate(cells) if cell and not cell.isdigit()}
    return any(row != cells and not named.isdisjoint(enumerate(row)) for row in below)


def as_table(rows: Sequence[Row], start: int, headed: bool) -> pd.DataFrame:
    """Return the rows from `start` on, indexed by line number.

    Without a header, two columns are named `path` and `label`, and more are numbered.
    """
    names = rows[start][1] if headed else _default_names(rows[start][1])
    body, width = rows[start + headed :], len(names)
    for line, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"line {line} has more cells than the {width} of line {rows[start][0]}. "
                "If one holds the separator, put it in double quotes."
            )
    table = pd.DataFrame(
        [cells[:width] + [""] * (width - len(cells)) for _, cells in body],
        index=[line for line, _ in body],
        columns=[name or f"Unnamed: {index}" for index, name in enumerate(names)],
        dtype=str,
    )
    return table.loc[:, [bool(name) for name in names] | (table != "").any().to_numpy()]


def _default_names(cells: list[str]) -> list[str]:
    used = max(index for index, cell in enumerate(cells) if cell) + 1
    if used > 2:
        return [str(index + 1) for index in range(len(cells))]
    return ["label", "path"] if used == 2 and named_as_image(cells[1]) else ["path", "label"]
