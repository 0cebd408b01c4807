"""Plain tables of results: a user's own, or the paper's."""

from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.data.files import read_table
from adaptation.errors import InputError, some
from evaluation.analysis.intervals import parsed
from evaluation.metrics import METRICS

PAPER = Path(__file__).with_name("paper.csv")
PAPER_CAVEATS = [
    "From Trivedi, Koutra and Thiagarajan (2022): a MoCo v2 ResNet-50 at 224 px on CIFAR-10, with "
    "STL-10 as the shift. In any other setting, compare the order of protocols, not the figures.",
    "Do not rely on the published AUROCs. The authors' code gave the network anomalies at 32 px "
    "and test images at 224 px, so they may measure a response to the wrong size.",
    "The paper's safety figures for (LP+randaug)+FT repeat those of LP+randaug, and are left out.",
]
_MISSING = ("", "-", "na", "n/a", "nan", "null", "none")
_STATUSES = ("complete", "diverged", "failed", "pending")


def read_results(path: Path) -> pd.DataFrame:
    """A CSV or Parquet table with a `protocol` column and metrics. A repeated name is a seed."""
    table = read_table(path, ["protocol"])
    table.columns = table.columns.str.replace(r"[ -]+", "_", regex=True).str.removesuffix("_mean")
    numeric = [column for column in table if column in (*METRICS, "train_seconds")]
    if table.empty or not set(numeric) & set(METRICS):
        raise InputError(f"{path} needs rows, and a column among {', '.join(METRICS)}.")

    def refuse(column: str, wrong: pd.Series, wanted: str) -> None:
        if wrong.any():
            cells = [f'"{cell}" on line {line}' for line, cell in table[column][wrong].items()]
            raise InputError(f"{path}: {column} should be {wanted}, but is {some(cells, 3)}.")

    refuse("protocol", table.protocol == "", "a name")
    results = pd.DataFrame({"protocol": [str(parsed(n) or n) for n in table.protocol]}, table.index)
    for column in numeric:
        if numeric.count(column) > 1 or f"{column}.1" in table:
            raise InputError(f'{path} has two columns for "{column}". Keep one.')
        results[column] = pd.to_numeric(table[column], errors="coerce").astype(float)
        unread = ~np.isfinite(results[column]) & ~table[column].str.lower().isin(_MISSING)
        refuse(column, unread, "a number such as 0.85")
        # Percentages throughout are fine. One among fractions, or a row of totals, would win.
        if column in METRICS and METRICS[column].sign > 0 and results[column].lt(1).any():
            refuse(column, results[column] > 1, "at most 1, as other rows are")
    if "status" in table:
        refuse("status", ~table.status.isin(_STATUSES), f"one of {', '.join(_STATUSES)}")
        results["status"] = table.status
    return results
