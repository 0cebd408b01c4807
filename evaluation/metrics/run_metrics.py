"""Accumulating a run's metrics, with each image's contribution to them."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_KEY_COLUMNS = ["suite", "dataset", "corruption", "severity", "label", "subgroup", "depth"]


def _contributions(units: np.ndarray, values: np.ndarray, weights: ArrayLike) -> pd.DataFrame:
    return pd.DataFrame({"contribution": values, "weight": weights}, units)


class RunMetrics:
    """Collects a run's metrics and details. Each metric is an unweighted mean over some sets."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.sets: dict[str, list[tuple[float, pd.DataFrame]]] = defaultdict(list)
        self.bounds: dict[str, float] = {}

    def add_details(self, where: dict[str, Any], n: int, **values: float) -> None:
        """Add a row to `details` for each of the `values`, which were measured on `n` images."""
        self.rows += [{**where, "metric": k, "value": v, "n": n} for k, v in values.items()]

    def add_set(self, metric: str, *samples: tuple[np.ndarray, np.ndarray]) -> None:
        """Add one set to `metric`, as samples of (units, values).

        The mean of each sample's values is the metric on that set. An AUROC has two samples, one
        for each side, and any other metric has one.
        """
        contributions = [
            _contributions(units, (v - v.mean()) / len(v), 1 / len(v)) for units, v in samples
        ]
        self.sets[metric].append((samples[0][1].mean(), pd.concat(contributions)))

    def add_stratified_set(
        self, metric: str, units: np.ndarray, values: np.ndarray, strata: np.ndarray
    ) -> None:
        """Add a set whose metric is the unweighted mean of its strata's means.

        Every stratum is in the sample, so the differences between strata are not noise. They are
        removed from the contributions if each stratum has at least two values.
        """
        by_stratum = pd.Series(values).groupby(strata)
        sizes, mean = by_stratum.transform("size").to_numpy(), by_stratum.mean().mean()
        residuals = values - mean
        if sizes.min() > 1:
            centres = by_stratum.transform("mean").to_numpy()
            residuals = (values - centres) * np.sqrt(sizes / (sizes - 1))
        weights = 1 / (sizes * by_stratum.ngroups)
        self.sets[metric].append((mean, _contributions(units, residuals * weights, weights)))

    def add_subset(
        self, metric: str, units: np.ndarray, values: np.ndarray, members: np.ndarray
    ) -> None:
        """Add the mean over a set's `members`. The other units get a contribution of zero."""
        mean, weights = values[members].mean(), members / members.sum()
        self.sets[metric].append((mean, _contributions(units, (values - mean) * weights, weights)))

    @property
    def metrics(self) -> dict[str, float]:
        means = {name: float(np.mean([v for v, _ in sets])) for name, sets in self.sets.items()}
        return means | self.bounds

    @property
    def details(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=[*_KEY_COLUMNS, "metric", "value", "n"])

    @property
    def contributions(self) -> pd.DataFrame:
        """How far each unit (an image, or its group) moves each metric.

        The contributions to one metric sum to 0. A unit's `weight` is the largest weight that one
        of its predictions has in the metric.
        """
        totals = {}
        for metric, sets in self.sets.items():
            units = pd.concat([contributions for _, contributions in sets]).groupby(level=0)
            totals[metric] = units.agg({"contribution": "sum", "weight": "max"}) / len(sets)
        return pd.concat(totals, names=["metric", "unit"]).reset_index()
