"""The rule of choice: of the entrants that meet the constraints, the one of least regret.

Its methods take `means` of shape (..., entrants, metrics), so that the same rule is applied to
what was measured and to any number of draws of what might be true.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from adaptation.errors import InputError
from evaluation.analysis.aims import COST_MARGIN, DEFAULT_MARGIN, Aims
from evaluation.metrics import METRICS

NOBODY = -1
DIGITS = 12  # Figures are rounded, so that the order of a sum splits no tie.


class Criteria:
    """Some aims as arithmetic. `tops` has the metrics at hand, with where each one's range ends.

    `metrics` start with the objectives. `steps` are their `margins` on the scale of the gains.
    """

    def __init__(self, aims: Aims, tops: Mapping[str, float], names: Sequence[str]) -> None:
        self.rules = aims.rules
        wanted = aims.defaults if aims.objectives is None else aims.objectives
        self.objectives = [name for name in wanted if name in tops]
        named = dict.fromkeys([*self.objectives, *aims.named])
        self.metrics = [name for name in named if name in tops]
        self.signs = np.array([METRICS[name].sign for name in self.objectives])
        self.costs = np.array([METRICS[name].cost for name in self.objectives], bool)
        self.margins = np.array([margin_of(aims, name, tops[name]) for name in self.objectives])
        self.steps = np.where(self.costs, np.log1p(self.margins), self.margins)
        # Exact ties go to the shorter name, which is the simpler protocol.
        lengths = [(len(str(name)), str(name)) for name in names]
        self.precedence = np.array(sorted(range(len(names)), key=lengths.__getitem__), int)

    def meets_rules(self, means: np.ndarray) -> np.ndarray:
        met = np.ones(means.shape[:-1], bool)
        for rule in self.rules:
            met &= rule.met_by(means[..., self.metrics.index(rule.metric)].round(DIGITS))
        return met

    def gains(self, means: np.ndarray) -> np.ndarray:
        """The objectives, with higher better and costs as logarithms."""
        values = means[..., : len(self.signs)].copy(order="K")
        values[..., self.costs] = np.log(values[..., self.costs].clip(math.ulp(0)))
        return (values * self.signs).round(DIGITS)

    def regrets(self, means: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The gaps to the best of those `allowed`, in margins. They are infinite for the rest."""
        gains = self.gains(means)
        np.copyto(gains, -np.inf, where=~allowed[..., None])
        best = gains.max(axis=-2, keepdims=True, initial=np.finfo(float).min)
        return (best - gains).round(DIGITS) / self.steps

    def least_regret(self, means: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The row with the least worst regret, and then the least sum of them; or NOBODY."""
        if not allowed.any():
            return np.full(means.shape[:-2], NOBODY)
        regrets = self.regrets(means, allowed)
        worst = regrets.max(axis=-1)
        sums = np.where(worst == worst.min(axis=-1, keepdims=True), regrets.sum(axis=-1), np.inf)
        first = self.precedence[sums[..., self.precedence].argmin(axis=-1)]
        return np.where(allowed.any(axis=-1), first, NOBODY)


def margin_of(aims: Aims, metric: str, top: float) -> float:
    if METRICS[metric].cost:
        return aims.margins.get(metric, COST_MARGIN)
    margin = aims.margins.get(metric, DEFAULT_MARGIN * top)
    if margin >= top:
        raise InputError(
            f"a margin of {margin:g} is all of the range of {metric}, which ends at {top:g}. "
            f"For one point in a hundred, write {top / 100:g}."
        )
    return margin
