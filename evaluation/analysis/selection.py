"""The selection rule: of the candidates that meet the constraints, take the least worst regret.

The methods take `means` of shape (..., candidates, metrics), so the same code serves the measured
means and any number of simulated ones.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from adaptation.errors import InputError
from evaluation.analysis.preferences import Preferences
from evaluation.metrics.definitions import METRICS, without_replaced

NO_WINNER = -1
DIGITS = 12  # Values are rounded, so that the order of a sum never breaks a tie.


class SelectionRule:
    """The user's preferences as array operations.

    `maxima` has each available metric, with the top of its range. `metrics` lists the objectives
    first, and then the constrained metrics. `scaled_margins` are the `margins` on the scale of
    `utilities`.
    """

    def __init__(
        self, preferences: Preferences, maxima: Mapping[str, float], names: Sequence[str]
    ) -> None:
        self.constraints = preferences.constraints
        wanted = preferences.defaults if preferences.objectives is None else preferences.objectives
        self.objectives = [name for name in wanted if name in maxima]
        if preferences.objectives is None:
            self.objectives = without_replaced(self.objectives, by=self.objectives)
        named = dict.fromkeys([*self.objectives, *preferences.named])
        self.metrics = [name for name in named if name in maxima]
        self.signs = np.array([METRICS[name].sign for name in self.objectives])
        self.costs = np.array([METRICS[name].cost for name in self.objectives], bool)
        self.margins = np.array(
            [margin_of(preferences, name, maxima[name]) for name in self.objectives]
        )
        self.scaled_margins = np.where(self.costs, np.log1p(self.margins), self.margins)
        # Exact ties go to the shorter name, which is the simpler protocol.
        lengths = [(len(str(name)), str(name)) for name in names]
        self.tie_order = np.array(sorted(range(len(names)), key=lengths.__getitem__), int)

    def meets_constraints(self, means: np.ndarray) -> np.ndarray:
        met = np.ones(means.shape[:-1], bool)
        for constraint in self.constraints:
            values = means[..., self.metrics.index(constraint.metric)]
            met &= constraint.met_by(values.round(DIGITS))
        return met

    def utilities(self, means: np.ndarray) -> np.ndarray:
        """Return the objectives with signs such that higher is better, and costs as logarithms."""
        values = means[..., : len(self.signs)].copy(order="K")
        values[..., self.costs] = np.log(values[..., self.costs].clip(math.ulp(0)))
        return (values * self.signs).round(DIGITS)

    def regrets(self, means: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the gaps to the best `allowed` candidate in margins, and infinity for the rest."""
        utilities = self.utilities(means)
        np.copyto(utilities, -np.inf, where=~allowed[..., None])
        best = utilities.max(axis=-2, keepdims=True, initial=np.finfo(float).min)
        return (best - utilities).round(DIGITS) / self.scaled_margins

    def least_regret(self, means: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the row of least worst regret, with ties broken by the sum; or NO_WINNER."""
        if not allowed.any():
            return np.full(means.shape[:-2], NO_WINNER)
        regrets = self.regrets(means, allowed)
        worst = regrets.max(axis=-1)
        sums = np.where(worst == worst.min(axis=-1, keepdims=True), regrets.sum(axis=-1), np.inf)
        first = self.tie_order[sums[..., self.tie_order].argmin(axis=-1)]
        return np.where(allowed.any(axis=-1), first, NO_WINNER)


def margin_of(preferences: Preferences, metric: str, maximum: float) -> float:
    """Return a metric's margin: the user's, or the default for a range that ends at `maximum`."""
    if METRICS[metric].cost:
        return preferences.margins.get(metric, METRICS[metric].margin)
    margin = preferences.margins.get(metric, METRICS[metric].margin * maximum)
    if margin >= maximum:
        raise InputError(
            f"a margin of {margin:g} is all of the range of {metric}, which ends at {maximum:g}. "
            f"For one point in a hundred, write {maximum / 100:g}."
        )
    return margin
