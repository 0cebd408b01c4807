"""A run's figures as they are added up, with each image's part in each metric."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

_PLACES = ["suite", "dataset", "corruption", "severity", "label", "subgroup", "depth"]


@dataclass
class Scores:
    """A run's figures. Each of its metrics is a mean, with equal weights, over some sets."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    parts: dict[str, list[tuple[float, pd.DataFrame]]] = field(default_factory=dict)
    bounds: dict[str, float] = field(default_factory=dict)

    def note(self, where: dict[str, Any], n: int, **values: float) -> None:
        self.rows += [{**where, "metric": k, "value": v, "n": n} for k, v in values.items()]

    def count(self, metric: str, *samples: tuple[np.ndarray, np.ndarray]) -> None:
        """Add a set to `metric`, as samples of (units, values) that each have its value as mean."""
        moves = [
            pd.DataFrame({"contribution": (v - v.mean()) / len(v), "weight": 1 / len(v)}, units)
            for units, v in samples
        ]
        self.parts.setdefault(metric, []).append((samples[0][1].mean(), pd.concat(moves)))

    def count_cells(
        self, metric: str, units: np.ndarray, values: np.ndarray, cells: np.ndarray
    ) -> None:
        """Add a set in which each cell counts alike.

        Every cell is in the sample, so what sets the cells apart is no noise. It is taken out if
        each has two values to show the rest.
        """
        by_cell = pd.Series(values).groupby(cells)
        sizes, mean = by_cell.transform("size").to_numpy(), by_cell.mean().mean()
        residuals = values - mean
        if sizes.min() > 1:
            centres = by_cell.transform("mean").to_numpy()
            residuals = (values - centres) * np.sqrt(sizes / (sizes - 1))
        weights = 1 / (sizes * by_cell.ngroups)
        moves = pd.DataFrame({"contribution": residuals * weights, "weight": weights}, units)
        self.parts.setdefault(metric, []).append((mean, moves))

    def count_among(
        self, metric: str, units: np.ndarray, values: np.ndarray, members: np.ndarray
    ) -> None:
        """Add the mean of a set's `members`. The others are listed too, and move it by nothing."""
        mean, weights = values[members].mean(), members / members.sum()
        moves = pd.DataFrame({"contribution": (values - mean) * weights, "weight": weights}, units)
        self.parts.setdefault(metric, []).append((mean, moves))

    @property
    def metrics(self) -> dict[str, float]:
        means = {name: float(np.mean([v for v, _ in sets])) for name, sets in self.parts.items()}
        return means | self.bounds

    @property
    def details(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows, columns=[*_PLACES, "metric", "value", "n"])

    @property
    def contributions(self) -> pd.DataFrame:
        """How far each unit (a source image, or its group) moves each metric. They sum to 0.

        A unit's `weight` is the largest share of the metric that one of its predictions has.
        """
        totals = {}
        for metric, sets in self.parts.items():
            units = pd.concat([moves for _, moves in sets]).groupby(level=0)
            totals[metric] = units.agg({"contribution": "sum", "weight": "max"}) / len(sets)
        return pd.concat(totals, names=["metric", "unit"]).reset_index()
