"""Accuracy in each cell, which is a class within a subgroup, and in the worst of them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from evaluation.metrics.definitions import bound_columns
from evaluation.metrics.run_metrics import RunMetrics

_METRIC = "worst_group_accuracy"


def _has_subgroups(rows: pd.DataFrame) -> bool:
    return "subgroup" in rows and rows.subgroup.notna().all()


def add_cell_details(totals: RunMetrics, where: dict[str, Any], rows: pd.DataFrame) -> None:
    """Add each cell's accuracy. Without subgroups the cells are the classes, and none is added."""
    if _has_subgroups(rows):
        right = rows.label == rows.prediction
        for (label, subgroup), cell in right.groupby([rows.label, rows.subgroup]):
            keys = where | {"label": label, "subgroup": subgroup}
            totals.add_details(keys, len(cell), subgroup_accuracy=cell.mean())


def add_worst_cell(totals: RunMetrics, rows: pd.DataFrame) -> None:
    """Add worst-group accuracy, the least accuracy of any cell, with its 95% interval.

    A minimum of noisy values is biased low, and another cell may truly be worse. So each end of the
    interval is the least of that end among all cells' simultaneous intervals.
    """
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    cells = rows.groupby(["label", "subgroup"] if _has_subgroups(rows) else "label").ngroup()
    members = list(cells.groupby(cells).indices.values())
    worst = np.argmin([correct[each].mean() for each in members])
    totals.add_subset(_METRIC, units, correct, cells.to_numpy() == worst)
    risk = 0.05 / len(members)
    ends = np.min([_cell_interval(units[each], correct[each], risk) for each in members], axis=0)
    totals.bounds |= zip(bound_columns(_METRIC), ends.tolist(), strict=True)


def _cell_interval(units: np.ndarray, correct: np.ndarray, risk: float) -> tuple[float, float]:
    """Return Wilson's interval, for the effective sample size that the cell's units amount to."""
    mean, count = correct.mean(), len(correct)
    totals = np.bincount(pd.factorize(units)[0], correct - mean)
    variance = np.sum(totals**2) / count**2
    # With no variance to go by, each unit counts as one independent image.
    effective = min(mean * (1 - mean) / variance, count) if variance > 1e-12 else len(totals)
    return wilson(mean, effective, risk)


def wilson(mean: float, count: float, risk: float = 0.05) -> tuple[float, float]:
    """Return Wilson's interval at level 1 - `risk`, for a proportion `mean` of `count` images."""
    pull = ndtri(risk / 2) ** 2 / count
    centre, half = mean + pull / 2, np.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return max((centre - half) / (1 + pull), 0), min((centre + half) / (1 + pull), 1)
