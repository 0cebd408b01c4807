"""Accuracy in each cell, which is a class within a subgroup, and in the worst of them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from evaluation.metrics import bound_columns
from evaluation.tally import Scores

_METRIC = "worst_group_accuracy"


def _has_subgroups(rows: pd.DataFrame) -> bool:
    return "subgroup" in rows and rows.subgroup.notna().all()


def note_cells(scores: Scores, where: dict[str, Any], rows: pd.DataFrame) -> None:
    """Without subgroups there is nothing to add to the classes' recalls."""
    if _has_subgroups(rows):
        right = rows.label == rows.prediction
        for (label, subgroup), cell in right.groupby([rows.label, rows.subgroup]):
            place = where | {"label": label, "subgroup": subgroup}
            scores.note(place, len(cell), subgroup_accuracy=cell.mean())


def count_worst_cell(scores: Scores, rows: pd.DataFrame) -> None:
    """The least of several noisy accuracies is biased low, and another cell may be truly worse.

    So its 95% interval runs between the least ends of all cells' simultaneous intervals.
    """
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    cells = rows.groupby(["label", "subgroup"] if _has_subgroups(rows) else "label").ngroup()
    members = list(cells.groupby(cells).indices.values())
    worst = np.argmin([correct[each].mean() for each in members])
    scores.count_among(_METRIC, units, correct, cells.to_numpy() == worst)
    risk = 0.05 / len(members)
    ends = np.min([_cell_interval(units[each], correct[each], risk) for each in members], axis=0)
    scores.bounds |= zip(bound_columns(_METRIC), ends.tolist(), strict=True)


def _cell_interval(units: np.ndarray, correct: np.ndarray, risk: float) -> tuple[float, float]:
    """Wilson's, for as many independent images as would give the variance that the units show."""
    share, count = correct.mean(), len(correct)
    totals = np.bincount(pd.factorize(units)[0], correct - share)
    variance = np.sum(totals**2) / count**2
    # Units that show no variance may still be all that is independent.
    effective = min(share * (1 - share) / variance, count) if variance > 1e-12 else len(totals)
    return wilson(share, effective, risk)


def wilson(share: float, count: float, risk: float = 0.05) -> tuple[float, float]:
    """The interval for a share of `count` independent images."""
    pull = ndtri(risk / 2) ** 2 / count
    centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - half) / (1 + pull), 0), min((centre + half) / (1 + pull), 1)
