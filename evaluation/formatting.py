"""Formatting numbers and names as text, for people and for spreadsheets."""

import csv
import io
import re
from collections.abc import Sequence

import pandas as pd

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


def visible(text: str) -> str:
    """Return the text with its control characters spelt out, but for line feeds and tabs."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", " ")


def joined(items: Sequence[str], last: str = " and ") -> str:
    """Return the items as a list in words, such as "a, b and c"."""
    return last.join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def cell_name(label: str, subgroup: str | None) -> str:
    """Return a class and its subgroup in words. `subgroup` is None if the set has none."""
    if subgroup is None:
        return f'"{label}"'
    return f'"{label}" in "{subgroup}"' if subgroup else f'"{label}" with no subgroup'


def format_chance(value: float) -> str:
    """Return a probability in percent. It is an estimate, so it never shows as 0% or 100%."""
    if value < 0.01 or value > 0.99:
        return "<1%" if value < 0.01 else ">99%"
    return f"{value:.0%}"


def format_rate(value: float, digits: int = 4) -> str:
    """Return a fraction in percent, rounded to `digits` decimals unless that gives 0 or 100."""
    while value not in (0, 1) and round(100 * value, digits) in (0, 100):
        digits += 1
    return f"{round(100 * value, digits):g}%"


def format_duration(seconds: float) -> str:
    if seconds < 300:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_bytes(size: int) -> str:
    if size < 1e6:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e6:.0f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


def format_cost(metric: str, value: float) -> str:
    if pd.isna(value):
        return "-"
    unit = " ms" if metric == "latency_ms" else ""
    if metric == "parameters" and value >= 1e6:
        unit, value = " M", value / 1e6
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def plus_minus(mean: float, spread: float = float("nan")) -> str:
    if pd.isna(mean):
        return "-"
    return f"{mean:.3f}" if pd.isna(spread) else f"{mean:.3f} ± {spread:.3f}"


def to_markdown(text: str) -> str:
    """Return the text on one line, with every Markdown character escaped."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", visible(" ".join(text.splitlines())))


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Return the table as CSV, with text escaped so that a spreadsheet reads no formula in it."""

    def text(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{cell}" if risky else cell

    def line(cells: Sequence[object]) -> str:
        # The writer quotes a carriage return only if that is part of its line ending.
        csv.writer(buffer := io.StringIO(), lineterminator="\r\n").writerow(map(text, cells))
        return f"{buffer.getvalue()[:-2]}\n"

    rows = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    return "".join(map(line, [list(table.columns)] * header + rows))
