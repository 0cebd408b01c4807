"""Numbers as spreadsheets write them: with decimal commas, thousands marks and percent signs."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> re.Pattern[str]:
    """A space or an apostrophe may also part the thousands."""
    whole = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]} ']\d{{3}})+|\d*"
    return re.compile(rf"([-+]?)({whole})(?:[{decimal}](\d*))?(?:[eE]([-+]?\d{{1,3}}))? ?(%?)")


_PATTERNS = {decimal: _pattern(decimal) for decimal in _OTHER_MARK}


def _value(cell: str, decimal: str) -> float | None:
    match = _PATTERNS[decimal].fullmatch(unicodedata.normalize("NFKC", cell))
    if not match:
        return None
    sign, whole, fraction, exponent, percent = match.groups("")
    if not (digits := re.sub(r"\D", "", whole)) and not fraction:
        return None
    return float(f"{sign}{digits}.{fraction}e{int(exponent or 0) - 2 * len(percent)}")


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some of these cells can only be read with."""
    marks: set[str] = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in marks):
            readable = [mark for mark in _PATTERNS if _value(cell, mark) is not None]
            marks.update(readable if len(readable) == 1 else ())
    return marks


def read_numbers(cells: pd.Series, marks: set[str]) -> pd.Series:
    """NaN for a cell that is no number, or that may be either of two. 85% is 0.85.

    Whether 1,234 is near one or a thousand goes by the `marks` of the rest of its table. Where
    they do not tell, a point is a decimal point, and a comma is ambiguous.
    """

    def number(cell: str) -> float:
        if marks == {","}:
            order = ",."
        elif marks == {"."} or "," not in cell:
            order = ".,"
        elif None not in (_value(cell, "."), _value(cell, ",")):
            return np.nan
        else:
            order = ",."
        values = (_value(cell, mark) for mark in order)
        return next((value for value in values if value is not None), np.nan)

    return cells.map(number).astype(float)
