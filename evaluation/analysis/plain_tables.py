"""Reading a table of results that no sweep wrote: the user's own, or the paper's."""

import warnings
from collections.abc import Callable
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from adaptation.errors import InputError, first_few, prefix_errors
from adaptation.tables.headers import column_key
from adaptation.tables.reader import read_table
from evaluation.analysis.candidates import parsed
from evaluation.metrics.definitions import BOUNDS, COSTS, LARGEST_FRACTION, METRICS, QUALITY_METRICS

PAPER = Path(__file__).with_name("paper.csv")
PAPER_CAVEATS = [
    "From Trivedi, Koutra and Thiagarajan (2022): a MoCo v2 ResNet-50 at 224 px on CIFAR-10, with "
    "STL-10 as the shift. In any other setting, compare the order of protocols, not the values.",
    "Do not rely on the published AUROCs. The authors' code gave the network anomalies at 32 px "
    "and test images at 224 px, so they may measure a response to the wrong size.",
    "The paper's safety results for (LP+randaug)+FT repeat those of LP+randaug, and are left out.",
]
_MISSING = ("", "-", "na", "n/a", "nan", "null", "none")
_STATUSES = ("complete", "diverged", "failed", "pending", "skipped")
_OPTIONAL = (*COSTS, "train_seconds")
_NUMERIC = (*QUALITY_METRICS, *BOUNDS, *_OPTIONAL)
_LABELS = ("protocol", "backbone", "latency_device", "seed", "index", "unnamed:_0")
_SUMMARY_ROW = (
    r"(?i)\W*((grand|overall|column) )?(averages?|avg|means?|median|totals?|sum|overall|sd|"
    r"std\.? ?(dev)?|standard deviation|min(imum)?|max(imum)?)( (of|over) .*| ?\(.*\))?\W*"
)


def read_results(path: Path, warn: Callable[[str], None] = warnings.warn) -> pd.DataFrame:
    """Return a table file's `protocol`, metrics and other known columns, with a row for each run.

    Raises InputError, naming the line, for a cell that cannot be read in one way only.
    """
    table = read_table(path, ["protocol", *_NUMERIC])
    header = list(table.columns)
    table.columns = [column_key(name).removesuffix("_mean") for name in header]
    with prefix_errors(path):
        if table.empty or "protocol" not in table or METRICS.keys().isdisjoint(table):
            raise InputError(
                f'it needs rows, a column named "protocol", and one among {", ".join(METRICS)}. '
                f"Its columns are {first_few(header, 20)}."
            )
        for name in table.columns[table.columns.duplicated()]:
            if name in ("protocol", "backbone", "status", *_NUMERIC):
                raise InputError(f'it has two columns for "{name}". Keep one.')
        results = _text_columns(table).join(_numeric_columns(table, warn))
        _require_one_scale(table, results)
    others = table.drop(columns=[*_NUMERIC, *_LABELS], errors="ignore").items()
    unused = [f'"{name}"' for name, cells in others if cells.str.match(r"[-+]?\.?\d").any()]
    if unused:
        warn(f"Not used, as no metric has that name: {first_few(unused, 20)}.")
    return results


def _quoted(cells: pd.Series) -> str:
    return first_few([f'"{cell}" on line {line}' for line, cell in cells.items()], 3)


def _refuse(cells: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        raise InputError(f"{cells.name} should be {expected}, but is {_quoted(cells[wrong])}.")


def _text_columns(table: pd.DataFrame) -> pd.DataFrame:
    protocols = table.protocol
    _refuse(protocols, protocols == "", "a name")
    if (summaries := protocols.str.fullmatch(_SUMMARY_ROW)).any():
        raise InputError(f"{_quoted(protocols[summaries])} sums up other rows. Remove it.")
    names = {name: str(parsed(name) or normalize("NFC", name)) for name in protocols.unique()}
    columns = pd.DataFrame({"protocol": protocols.map(names)})
    if "status" in table:
        _refuse(table.status, ~table.status.isin(_STATUSES), f"one of {', '.join(_STATUSES)}")
        columns["status"] = table.status
        if "partial" in table:
            columns["partial"] = table.partial.str.lower() == "true"
    if "latency_device" in table:
        columns["latency_device"] = table.latency_device.replace("", None)
    if "backbone" in table:
        blank = table.backbone == ""
        if table.backbone[~blank].nunique() > 1:  # A blank could be any of them.
            _refuse(table.backbone, blank, "a name on every line")
        if not blank.any():
            columns["backbone"] = table.backbone
    return columns


def _numeric_columns(table: pd.DataFrame, warn: Callable[[str], None]) -> pd.DataFrame:
    """Return the numbers. A cost or a time that cannot be read is left out, with a warning."""
    # A quality metric is at most 100, so a comma in one can only be a decimal comma.
    qualities = table.filter(QUALITY_METRICS).items()
    decimal_comma = any(cells.str.contains(",").any() for _, cells in qualities)
    marks = str.maketrans(",.", ".,") if decimal_comma else {}
    expected = f"a number such as {'0,85' if decimal_comma else '0.85'}"
    columns = pd.DataFrame(index=table.index)
    for name in (name for name in table if name in _NUMERIC):
        cells = table[name]
        text = cells.str.translate(marks).str.replace(r"\s*%$", "e-2", regex=True)
        values = pd.to_numeric(text, errors="coerce").astype(float)
        valid = values.between(0 if name in COSTS else -np.inf, np.inf, "neither")
        wrong = ~valid & ~cells.str.lower().isin(_MISSING)
        if name in _OPTIONAL and wrong.any():
            warn(f"{name} is not used, as it needs plain numbers over 0: {_quoted(cells[wrong])}.")
        else:
            _refuse(cells, wrong, expected)
            columns[name] = values
    return columns


def _require_one_scale(table: pd.DataFrame, results: pd.DataFrame) -> None:
    """Refuse a column that mixes fractions and percentages, which would decide the comparison."""
    values = results.filter(QUALITY_METRICS)
    fractions, percentages = (values > 0) & (values < 1), values > LARGEST_FRACTION
    in_percent = (percentages.any() & ~fractions.any()).any()
    for name in values:
        cells = table[name]
        _refuse(cells, (values[name] < 0) | (values[name] > 100), "a fraction or a percentage")
        if in_percent and METRICS[name].sign < 0:  # An error may well be under 1%.
            continue
        if fractions[name].sum() >= percentages[name].sum():
            _refuse(cells, percentages[name], "a fraction, at most 1, as other rows are")
        else:
            _refuse(cells, fractions[name], "a percentage, as other rows are")
