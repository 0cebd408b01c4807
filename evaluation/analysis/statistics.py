"""The mean of each candidate's metrics, and its uncertainty.

A mean has three independent errors:

- Seeds: Student's t, with a variance that is shrunk towards those of similar candidates.
- Images: a metric is a sum of contributions, one for each unit (an image, or its group). All
    candidates share the units, so this error largely cancels in a difference.
- A floor: a proportion is uncertain even if all its units agree, since one more prediction could
    have gone the other way. It is also uncertain which cell has the worst-group accuracy.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from evaluation.analysis.candidates import Candidates
from evaluation.analysis.seed_variance import Family, families_of, shrunk_variances
from evaluation.metrics.definitions import (
    FOLDED,
    LARGEST_FRACTION,
    METRICS,
    bound_columns,
    offset_column,
)

_QUANTILE = 0.975
_BASES = np.array([["none", "images only"], ["seeds only", "seeds and images"]])
Indices = int | np.ndarray  # Positions among the candidates.


class Intervals(NamedTuple):
    """95% intervals, with the half-widths that the noise of `seeds` and `images` would give alone.

    A half-width is NaN if that noise cannot be measured. If both are, so are `low` and `high`.
    """

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray
    images: np.ndarray

    @property
    def basis(self) -> np.ndarray:
        """Which sources of noise each interval counts, in words."""
        return _BASES[1 - np.isnan(self.seeds), 1 - np.isnan(self.images)]


class MetricStats:
    """One metric's means and errors, as arrays over the candidates.

    `contributions` has the shape (candidates, units), and `units` has those units' indices among
    all. `weight` is each candidate's largest weight of one prediction in the metric. `runs` has
    each one's `mean`, `var` and `count`, and `low` and `high` if runs have their own intervals.
    """

    def __init__(
        self,
        name: str,
        maximum: float,
        runs: pd.DataFrame,
        families: list[Family],
        contributions: np.ndarray,
        units: np.ndarray,
        weight: np.ndarray,
    ) -> None:
        self.proportion = METRICS[name].proportion
        self.contributions = contributions
        self.units = units
        self.maximum = maximum
        self.means = runs["mean"].to_numpy()
        counts = runs["count"].to_numpy()

        own = runs["var"].to_numpy().round(20)  # Equal values leave a rounding error.
        variances, self.dof = shrunk_variances(own, (counts - 1).clip(0), families)
        self.seed_errors = np.sqrt(variances / counts.clip(1))
        if METRICS[name].cost:
            self.seed_errors, self.dof = np.zeros(len(runs)), np.full(len(runs), np.inf)

        self.floor_errors, variances = np.zeros(len(runs)), (contributions**2).sum(axis=1)
        if self.proportion and self.counts_images:
            shortfall = 1 / len(units) ** 2 - variances
            self.floor_errors = np.sqrt(np.maximum(weight**2, shortfall))

        self._own_widths = np.array([self.means - runs.low, runs.high - self.means], float).clip(0)
        if self.counts_images:
            allowed = (self._own_widths.mean(axis=0) / ndtri(_QUANTILE)) ** 2
            self.floor_errors = np.fmax(self.floor_errors, np.sqrt((allowed - variances).clip(0)))

    @property
    def counts_images(self) -> bool:
        return len(self.units) > 1

    def intervals(self) -> Intervals:
        """Return each candidate's interval. That of a proportion is no narrower than Wilson's."""
        seeds = self._seed_half_width
        images = self._image_half_width(self.contributions, self.floor_errors**2)
        below = above = images
        if self.proportion and self.counts_images:
            below, above = np.maximum(images, self._wilson())
        own = np.isfinite(self._own_widths).all(axis=0)
        below, above = np.where(own, self._own_widths, [below, above])
        images = np.where(own, self._own_widths.max(axis=0), images)
        low = (self.means - _combined(seeds, below)).clip(self.means.clip(max=0))
        high = (self.means + _combined(seeds, above)).clip(max=self.means.clip(self.maximum))
        return Intervals(self.means, low, high, seeds, images)

    def differences(self, rows: Indices, minus: Indices) -> Intervals:
        """Return intervals for the candidates at `rows` minus those at `minus`, pairing images."""
        mean = self.means[rows] - self.means[minus]
        sides = self._seed_half_width[rows], self._seed_half_width[minus]
        seeds = np.hypot(*sides)
        floor = self.floor_errors[rows] ** 2 + self.floor_errors[minus] ** 2
        paired = self.contributions[rows] - self.contributions[minus]
        images = self._image_half_width(paired, floor)
        # If image noise is known, one side's seed noise counts even when the other side has none.
        half_width = _combined(_combined(*sides), images) if self.counts_images else seeds
        bound = np.maximum(self.maximum, np.abs(mean))
        low, high = np.maximum(mean - half_width, -bound), np.minimum(mean + half_width, bound)
        return Intervals(mean, low, high, seeds, images)

    @cached_property
    def _seed_half_width(self) -> np.ndarray:
        return stdtrit(self.dof, _QUANTILE) * self.seed_errors

    def _image_half_width(self, contributions: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """Return the half-widths from image noise. `floor` has the squared floor errors."""
        if not self.counts_images:
            return floor * np.nan
        freedom = len(self.units) - 1
        seen = (contributions**2).sum(axis=-1) * (freedom + 1) / freedom
        return np.sqrt(stdtrit(freedom, _QUANTILE) ** 2 * seen + ndtri(_QUANTILE) ** 2 * floor)

    def _wilson(self) -> np.ndarray:
        """Return how far Wilson's interval extends below and above, with the measured variance."""
        squared = ndtri(_QUANTILE) ** 2
        pull = squared / len(self.units)
        shift = pull * (0.5 - self.means)
        half = np.sqrt(shift**2 + (1 + pull) * squared * (self.contributions**2).sum(axis=1))
        return np.array([half - shift, half + shift]) / (1 + pull)


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the combined half-width of two independent errors, or the one that is not NaN."""
    return np.where(np.isnan(first + second), np.fmax(first, second), np.hypot(first, second))


def _with_offsets(runs: pd.DataFrame) -> pd.DataFrame:
    runs = runs.copy()
    for name in (name for name in FOLDED if offset_column(name) in runs):
        offsets = runs[offset_column(name)].astype(float)
        for column in (c for c in (name, *bound_columns(name)) if c in runs):
            values = runs[column].astype(float)
            runs[column] = (values + offsets).clip(0, 1).fillna(values)
    return runs


class RunStats:
    """The statistics of a table of runs. Index it by a metric's name for its MetricStats.

    It counts the complete runs, and the `partial` ones, which have only clean-set metrics.
    `results` is the table with a column `candidate`. `quality_metrics` are the `metrics` that are
    not costs. `one_fold` marks the candidates whose runs were each scored on one fold. Their
    metrics count with their offsets, which allow for how hard that fold is. `anchored` marks
    those with a frozen backbone and a head that is anchored on the class names.
    """

    def __init__(self, results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> None:
        self.candidates = Candidates(results)
        self.names, self.results = self.candidates.names, self.candidates.named(results)
        self.results["status"] = results.get("status", "complete")
        self.results["partial"] = results.partial.isin([True]) if "partial" in results else False
        self._scored = scored = _with_offsets(self.results.query("status == 'complete' or partial"))
        how = self.results.reindex(columns=["fold", "lp_text_weight"]).astype(float)
        self.one_fold = self.names.isin(self.results.candidate[how.fold.notna()])
        frozen = [not (each and each.fine_tunes) for each in self.candidates.protocols]
        self.anchored = self.names.isin(self.results.candidate[how.lp_text_weight > 0]) & frozen
        self.metrics = [name for name in METRICS if name in scored and scored[name].notna().any()]
        self.quality_metrics = [name for name in self.metrics if not METRICS[name].cost]
        self._grouped = scored[self.metrics].astype(float).groupby(scored.candidate)
        self.means = self._grouped.mean().reindex(self.names)
        self.stds = self._grouped.std().reindex(self.names)
        self.counts = self._grouped.count().reindex(self.names, fill_value=0)
        self.n_seeds = self._grouped.size().reindex(self.names, fill_value=0)
        # Where each metric's range ends.
        largest = self._grouped.max().max()
        self.maxima = dict.fromkeys(self.metrics, np.inf)
        self.maxima |= {
            m: 100.0 if largest[m] > LARGEST_FRACTION else 1.0 for m in self.quality_metrics
        }

        self._contributions = _NO_CONTRIBUTIONS if contributions is None else contributions
        self.units = pd.Index(self._contributions.unit.unique()).sort_values()
        self._by_metric: dict[str, MetricStats] = {}

    def having(self, status: str) -> np.ndarray:
        """Return a mask of the candidates that have a run with this status."""
        return self.names.isin(self.results.candidate[self.results.status == status])

    def __getitem__(self, metric: str) -> MetricStats:
        if metric not in self._by_metric:
            runs = self._grouped[metric].agg(["mean", "var"]).reindex(self.names)
            runs["count"] = self.counts[metric]
            ends = self._scored.reindex(columns=bound_columns(metric)).astype(float)
            runs[["low", "high"]] = ends.groupby(self._scored.candidate).mean().reindex(self.names)
            self._by_metric[metric] = MetricStats(
                metric, self.maxima[metric], runs, self._families, *self._contributions_of(metric)
            )
        return self._by_metric[metric]

    @cached_property
    def _families(self) -> list[Family]:
        return families_of(self.candidates.protocols, self.candidates.backbones)

    def _contributions_of(self, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = self._contributions[self._contributions.metric == metric]
        rows = self.candidates.rows_of(own)
        own, rows = own[rows >= 0], rows[rows >= 0]
        columns, units = pd.factorize(own.unit, sort=True)
        contributions = np.zeros((len(self.names), len(units)))
        contributions[rows, columns] = own.contribution
        # The column is optional. Without it, all units weigh the same.
        weights = own.reindex(columns=["weight"]).weight.groupby(rows).max()
        weight = weights.reindex(range(len(self.names))).fillna(1 / max(len(units), 1)).to_numpy()
        return contributions, self.units.get_indexer(units), weight

    def seed_correlation(self, metrics: Sequence[str]) -> np.ndarray:
        """Return the metrics' correlation matrix from seed to seed, pooled over all candidates."""
        values = self._scored[metrics].astype(float)
        residuals = values - self._grouped[metrics].transform("mean")
        scaled = (residuals / self._grouped[metrics].transform("std").round(10)).to_numpy()
        scaled = np.where(np.isfinite(scaled), scaled, 0)
        products = scaled.T @ scaled + np.eye(len(metrics))  # As if one more run were uncorrelated.
        return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


_NO_CONTRIBUTIONS = pd.DataFrame(columns=["protocol", "metric", "unit", "contribution"])
