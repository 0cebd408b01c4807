"""Plain tables of results: a user's own, or the paper's."""

import warnings
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from adaptation.data.headers import column_key
from adaptation.data.tables import read_table
from adaptation.errors import InputError, located, some
from evaluation.analysis.entrants import parsed
from evaluation.analysis.numbers import decimal_marks, read_numbers
from evaluation.metrics import BOUNDS, COSTS, LARGEST_FRACTION, METRICS, QUALITIES

PAPER = Path(__file__).with_name("paper.csv")
PAPER_CAVEATS = [
    "From Trivedi, Koutra and Thiagarajan (2022): a MoCo v2 ResNet-50 at 224 px on CIFAR-10, with "
    "STL-10 as the shift. In any other setting, compare the order of protocols, not the figures.",
    "Do not rely on the published AUROCs. The authors' code gave the network anomalies at 32 px "
    "and test images at 224 px, so they may measure a response to the wrong size.",
    "The paper's safety figures for (LP+randaug)+FT repeat those of LP+randaug, and are left out.",
]
_MISSING = ("", "-", "na", "n/a", "nan", "null", "none")
_STATUSES = ("complete", "diverged", "failed", "pending", "skipped")
_KNOWN = (*METRICS, *BOUNDS, "train_seconds")
# Numbers, if they are, that only name rows.
_LABELS = ("protocol", "backbone", "latency_device", "seed", "index", "unnamed:_0")
_SUMMARY = (
    r"(?i)\W*((grand|overall|column) )?(averages?|avg|means?|median|totals?|sum|overall|sd|"
    r"std\.? ?(dev)?|standard deviation|min(imum)?|max(imum)?)( (of|over) .*| ?\(.*\))?\W*"
)


def read_results(path: Path, warn: Callable[[str], None] = warnings.warn) -> pd.DataFrame:
    """A table of `protocol`, metrics and any `backbone`. A repeat is a seed."""
    table = read_table(path, ["protocol", *_KNOWN])
    found = list(table.columns)
    table.columns = [column_key(name).removesuffix("_mean") for name in found]
    if list(table).count("protocol") != 1:
        raise InputError(f'{path} needs one column named "protocol", but has {some(found, 20)}.')
    if (summaries := table.protocol.str.fullmatch(_SUMMARY)).any():
        warn(f"Left out as a summary of other rows: {_cells(table.protocol[summaries])}.")
        table = table[~summaries]
    marks = decimal_marks(table.loc[:, table.columns.isin(_KNOWN)].to_numpy().ravel())
    for name in [name for name in COSTS if list(table).count(name) == 1]:
        cells = table[name][~table[name].str.lower().isin(_MISSING)]
        if (unread := ~read_numbers(cells, marks).between(0, np.inf, "neither")).any():
            warn(f"{name} is not used, as it needs plain numbers over 0: {_cells(cells[unread])}.")
            table = table.drop(columns=name)
    if unknown := _unknown_numbers(table):
        warn(f"Not used, as no metric has that name: {some(unknown, 20)}.")
    with located(path):
        results = _results(table, marks)
        _check_scales(table, results, warn)
    if (means := _means_of_the_rest(results)).any():
        warn(f"Is this a protocol? It is the mean of the others: {_cells(table.protocol[means])}.")
    return results


def _cells(cells: pd.Series) -> str:
    return some([f'"{cell}" on line {line}' for line, cell in cells.items()], 3)


def _refuse(cells: pd.Series, wrong: pd.Series, wanted: str) -> None:
    if wrong.any():
        raise InputError(f"{cells.name} should be {wanted}, but is {_cells(cells[wrong])}.")


def _unknown_numbers(table: pd.DataFrame) -> list[str]:
    """The other columns that hold numbers, each with the absent metric that it may stand for."""
    absent, found = [name for name in _KNOWN if name not in table], []
    for name, cells in table.items():
        if name not in (*_KNOWN, *_LABELS) and cells.str.fullmatch(r"[-+]?[\d.,]+\S*").any():
            near = get_close_matches(str(name), absent, n=1, cutoff=0.7)
            found.append(f'"{name}" (is it {near[0]}?)' if near else f'"{name}"')
    return found


def _results(table: pd.DataFrame, marks: set[str]) -> pd.DataFrame:
    numeric = [column for column in table if column in _KNOWN]
    if table.empty or not set(numeric) & set(METRICS):
        raise InputError(
            f"it needs rows, and a column among {', '.join(METRICS)}. "
            f"Its columns are {some(list(table.columns), 20)}."
        )
    _refuse(table.protocol, table.protocol == "", "a name")
    names = {name: str(parsed(name) or normalize("NFC", name)) for name in table.protocol.unique()}
    results = pd.DataFrame({"protocol": table.protocol.map(names)})
    for column in numeric:
        if numeric.count(column) > 1:
            raise InputError(f'it has two columns for "{column}". Keep one.')
        cells = table[column]
        results[column] = read_numbers(cells, marks)
        unread = ~np.isfinite(results[column]) & ~cells.str.lower().isin(_MISSING)
        _refuse(cells, unread, "a number such as 0.85")
    if "status" in table:
        _refuse(table.status, ~table.status.isin(_STATUSES), f"one of {', '.join(_STATUSES)}")
        results["status"] = table.status
        if "partial" in table:
            results["partial"] = table.partial.str.lower() == "true"
    if "latency_device" in table:
        results["latency_device"] = table.latency_device.replace("", None)
    return results.assign(**_backbones(table))


def _backbones(table: pd.DataFrame) -> dict[str, pd.Series]:
    """A blank among several backbones could be any of them."""
    if "backbone" not in table:
        return {}
    if list(table).count("backbone") > 1:
        raise InputError('it has two columns for "backbone". Keep one.')
    blank = table.backbone == ""
    if table.backbone[~blank].nunique() > 1:
        _refuse(table.backbone, blank, "a name on every line")
    return {} if blank.any() else {"backbone": table.backbone}


def _check_scales(table: pd.DataFrame, results: pd.DataFrame, warn: Callable[[str], None]) -> None:
    """A column holds fractions or percentages. One of either among the other would win or lose."""
    values = results[[name for name in results if name in QUALITIES]]
    small, large = (values > 0) & (values < 1), values > LARGEST_FRACTION
    in_percent = (large.any() & ~small.any()).any()
    for name in values:
        cells, fractions, percentages = table[name], small[name], large[name]
        _refuse(cells, (values[name] < 0) | (values[name] > 100), "a fraction or a percentage")
        if not (fractions.any() and percentages.any()):
            continue
        if in_percent and METRICS[name].sign < 0:  # An error may well be under 1%.
            warn(f"Read as percentages, like the rest of {name}: {_cells(cells[fractions])}.")
        elif fractions.sum() >= percentages.sum():
            _refuse(cells, percentages, "a fraction, at most 1, as other rows are")
        else:
            _refuse(cells, fractions, "a percentage, as other rows are")


def _means_of_the_rest(results: pd.DataFrame) -> pd.Series:
    """The rows that look like an average, under whatever name, as far as rounding lets one see."""
    values = results[[name for name in results if name in QUALITIES]]
    values = values.loc[:, values.std() > 0]
    close = (values - values.mean()).abs() < 0.05 * values.std()
    strangers = results.protocol.map(parsed).isna() & ~results.protocol.duplicated(keep=False)
    return close.all(axis=1) & strangers & (values.shape[1] > 2) & (len(values) > 2)
