"""What the runs say of each entrant and metric, and how surely: the one model of noise.

A mean has three independent errors:

- Seeds: Student's t, with a variance that borrows strength from entrants of the same family.
- Images: a metric is a sum of contributions, one for each unit (a source image or its group). All
  entrants share the units, so this error largely cancels in a difference.
- The unseen: a proportion whose units all agree is still not certain. One more prediction could
  have gone the other way. Nor is it certain which cell holds a minimum.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from evaluation.analysis.entrants import Entrants
from evaluation.analysis.seed_variance import Family, borrowed, families_of
from evaluation.metrics import LARGEST_FRACTION, METRICS, bound_columns

_QUANTILE = 0.975
_BASES = np.array([["none", "images only"], ["seeds only", "seeds and images"]])
Rows = int | np.ndarray  # Positions among the entrants.


class Intervals(NamedTuple):
    """95% intervals, with the half-widths that `seeds` and `images` would give alone.

    A noise that cannot be measured is NaN, and without either so are the ends.
    """

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray
    images: np.ndarray

    @property
    def basis(self) -> np.ndarray:
        """Which noise each interval counts, in words."""
        return _BASES[1 - np.isnan(self.seeds), 1 - np.isnan(self.images)]


class Measure:
    """One metric's means and errors, as arrays over the entrants.

    `moves` (entrants, units) are the contributions, and `units` their places among all units.
    `weight` is the largest share of the metric that one prediction has. `runs` has the `low` and
    `high` that the images' noise allows, if the runs bring their own.
    """

    def __init__(
        self,
        name: str,
        top: float,
        runs: pd.DataFrame,
        families: list[Family],
        moves: np.ndarray,
        units: np.ndarray,
        weight: float,
    ) -> None:
        self.proportion, self.moves, self.units = METRICS[name].proportion, moves, units
        self.top, self.means, counts = top, runs["mean"].to_numpy(), runs["count"].to_numpy()

        own = runs["var"].to_numpy().round(20)  # Equal figures leave a rounding error.
        variances, self.freedoms = borrowed(own, (counts - 1).clip(0), families)
        self.seed_errors = np.sqrt(variances / counts.clip(1))
        if METRICS[name].cost:
            self.seed_errors, self.freedoms = np.zeros(len(runs)), np.full(len(runs), np.inf)

        self.unseen = np.zeros(len(runs))
        if self.proportion and self.counts_images:
            shortfall = 1 / len(units) ** 2 - (moves**2).sum(axis=1)
            self.unseen = np.sqrt(np.maximum(weight**2, shortfall))

        self._own_reach = np.array([self.means - runs.low, runs.high - self.means], float).clip(0)
        if self.counts_images:
            allowed = (self._own_reach.mean(axis=0) / ndtri(_QUANTILE)) ** 2
            self.unseen = np.fmax(self.unseen, np.sqrt((allowed - (moves**2).sum(axis=1)).clip(0)))

    @property
    def counts_images(self) -> bool:
        return len(self.units) > 1

    def intervals(self) -> Intervals:
        """Of every entrant's mean. A proportion's reach at least as far as Wilson's."""
        seeds, images = self._seed_reach, self._image_reach(self.moves, self.unseen**2)
        below = above = images
        if self.proportion and self.counts_images:
            below, above = np.maximum(images, self._wilson())
        own = np.isfinite(self._own_reach).all(axis=0)
        below, above = np.where(own, self._own_reach, [below, above])
        images = np.where(own, self._own_reach.max(axis=0), images)
        low = (self.means - _both(seeds, below)).clip(self.means.clip(max=0))
        high = (self.means + _both(seeds, above)).clip(max=self.means.clip(self.top))
        return Intervals(self.means, low, high, seeds, images)

    def differences(self, rows: Rows, minus: Rows) -> Intervals:
        """Of the entrants at `rows` minus those at `minus`, on the same images."""
        mean = self.means[rows] - self.means[minus]
        sides = self._seed_reach[rows], self._seed_reach[minus]
        seeds = np.hypot(*sides)
        unseen = self.unseen[rows] ** 2 + self.unseen[minus] ** 2
        images = self._image_reach(self.moves[rows] - self.moves[minus], unseen)
        # With the images' noise to go on, that of one side's seeds counts even without the other's.
        reach = _both(_both(*sides), images) if self.counts_images else seeds
        bound = np.maximum(self.top, np.abs(mean))
        low, high = np.maximum(mean - reach, -bound), np.minimum(mean + reach, bound)
        return Intervals(mean, low, high, seeds, images)

    @cached_property
    def _seed_reach(self) -> np.ndarray:
        return stdtrit(self.freedoms, _QUANTILE) * self.seed_errors

    def _image_reach(self, moves: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        if not self.counts_images:
            return unseen * np.nan
        freedom = len(self.units) - 1
        seen = (moves**2).sum(axis=-1) * (freedom + 1) / freedom
        return np.sqrt(stdtrit(freedom, _QUANTILE) ** 2 * seen + ndtri(_QUANTILE) ** 2 * unseen)

    def _wilson(self) -> np.ndarray:
        """How far it reaches below and above, with the measured variance for the binomial one."""
        squared = ndtri(_QUANTILE) ** 2
        pull = squared / len(self.units)
        shift = pull * (0.5 - self.means)
        half = np.sqrt(shift**2 + (1 + pull) * squared * (self.moves**2).sum(axis=1))
        return np.array([half - shift, half + shift]) / (1 + pull)


def _both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The reach of two independent errors, or of the one that is known."""
    return np.where(np.isnan(first + second), np.fmax(first, second), np.hypot(first, second))


class Evidence:
    """The runs of a table that have figures, with a `Measure` for each metric that they have.

    Those are the complete runs, and the `partial` ones, which have only been scored in part.
    `results` gains the column `entrant`, and `qualities` are the `metrics` that are no costs.
    """

    def __init__(self, results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> None:
        self.entrants = Entrants(results)
        self.names, self.results = self.entrants.names, self.entrants.named(results)
        self.results["status"] = results.get("status", "complete")
        self.results["partial"] = results.partial.isin([True]) if "partial" in results else False
        self._scored = scored = self.results.query("status == 'complete' or partial")
        self.metrics = [name for name in METRICS if name in scored and scored[name].notna().any()]
        self.qualities = [name for name in self.metrics if not METRICS[name].cost]
        self._grouped = scored[self.metrics].astype(float).groupby(scored.entrant)
        self.means = self._grouped.mean().reindex(self.names)
        self.stds = self._grouped.std().reindex(self.names)
        self.counts = self._grouped.count().reindex(self.names, fill_value=0)
        self.n_seeds = self._grouped.size().reindex(self.names, fill_value=0)
        # Where each metric's range ends.
        largest = self._grouped.max().max()
        self.tops = dict.fromkeys(self.metrics, np.inf)
        self.tops |= {m: 100.0 if largest[m] > LARGEST_FRACTION else 1.0 for m in self.qualities}

        self._contributions = _NO_CONTRIBUTIONS if contributions is None else contributions
        self.units = pd.Index(self._contributions.unit.unique()).sort_values()
        self._measures: dict[str, Measure] = {}

    def having(self, status: str) -> np.ndarray:
        """Which entrants have a run with that status."""
        return self.names.isin(self.results.entrant[self.results.status == status])

    def __getitem__(self, metric: str) -> Measure:
        if metric not in self._measures:
            runs = self._grouped[metric].agg(["mean", "var"]).reindex(self.names)
            runs["count"] = self.counts[metric]
            ends = self._scored.reindex(columns=bound_columns(metric)).astype(float)
            runs[["low", "high"]] = ends.groupby(self._scored.entrant).mean().reindex(self.names)
            self._measures[metric] = Measure(
                metric, self.tops[metric], runs, self._families, *self._moves(metric)
            )
        return self._measures[metric]

    @cached_property
    def _families(self) -> list[Family]:
        return families_of(self.entrants.protocols, self.entrants.backbones)

    def _moves(self, metric: str) -> tuple[np.ndarray, np.ndarray, float]:
        own = self._contributions[self._contributions.metric == metric]
        rows = self.entrants.rows_of(own)
        own, rows = own[rows >= 0], rows[rows >= 0]
        columns, units = pd.factorize(own.unit, sort=True)
        moves = np.zeros((len(self.names), len(units)))
        moves[rows, columns] = own.contribution
        weight = own.weight.max() if "weight" in own else np.nan
        if pd.isna(weight):  # Release 0.1.0 kept none.
            weight = 1 / max(len(units), 1)
        return moves, self.units.get_indexer(units), weight

    def seed_correlation(self, metrics: Sequence[str]) -> np.ndarray:
        """How the metrics move together from seed to seed, over all entrants."""
        values = self._scored[metrics].astype(float)
        residuals = values - self._grouped[metrics].transform("mean")
        scaled = (residuals / self._grouped[metrics].transform("std").round(10)).to_numpy()
        scaled = np.where(np.isfinite(scaled), scaled, 0)
        products = scaled.T @ scaled + np.eye(len(metrics))  # As if one more showed no link.
        return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


_NO_CONTRIBUTIONS = pd.DataFrame(columns=["protocol", "metric", "unit", "contribution"])
