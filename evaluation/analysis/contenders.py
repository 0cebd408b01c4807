"""Who leads on unfinished figures, and who might still overtake."""

import numpy as np

from evaluation.analysis.criteria import DIGITS, Criteria
from evaluation.metrics import METRICS


class Contenders:
    """`means` (entrants, metrics) are NaN where unknown, and any such figure might be the best.

    The `leader` is the choice among those `judged`, of whom there is at least one, and who have
    every figure. While none of them meets the rules, it is the one that comes nearest.
    """

    def __init__(self, criteria: Criteria, means: np.ndarray, judged: np.ndarray) -> None:
        self._criteria, self._means = criteria, means
        self._misses = self._shortfalls(means)
        nearest = judged & (self._misses == self._misses[judged].min())
        self.leader = int(criteria.least_regret(means, nearest))
        self._best = criteria.gains(means)[nearest].max(axis=0)

    def order(self) -> np.ndarray:
        """Every row: the leader's, and then those of the nearest rivals."""
        sums = np.nansum(self._regrets(self._means), axis=1)
        rest = np.arange(len(sums)) != self.leader
        ties = np.argsort(self._criteria.precedence)
        return np.lexsort([ties, sums, self._behind(self._means), rest])

    def in_reach(self, luck: np.ndarray | float) -> np.ndarray:
        """Who would draw level with the leader, with `luck` on all its figures but costs."""
        signs = [0 if METRICS[m].cost else METRICS[m].sign for m in self._criteria.metrics]
        return self._behind(self._means + np.reshape(luck, (-1, 1)) * signs) <= 0

    def record_holders(self, among: np.ndarray) -> set[int]:
        """Who beats all the judged on an objective, and so would change everyone's regret."""
        regrets = np.nan_to_num(self._regrets(self._means))
        regrets[~among | (self._misses > 0)] = 0
        return {int(column.argmin()) for column in regrets.T if column.min() < 0}

    def _regrets(self, means: np.ndarray) -> np.ndarray:
        return (self._best - self._criteria.gains(means)).round(DIGITS) / self._criteria.steps

    def _shortfalls(self, means: np.ndarray) -> np.ndarray:
        """By how much each misses the rule that it misses most, in hundredths."""
        found = np.zeros(len(means))
        for rule in self._criteria.rules:
            values = means[:, self._criteria.metrics.index(rule.metric)].round(DIGITS)
            gaps = 100 * np.abs(values - rule.bound) + 10.0**-DIGITS
            found = np.fmax(found, np.where(rule.met_by(values), 0, gaps))
        return found

    def _behind(self, means: np.ndarray) -> np.ndarray:
        """How far each would trail the leader with these figures, on objectives or on rules."""
        worst = np.fmax.reduce(self._regrets(means), axis=1, initial=-np.inf)
        lead = self._regrets(self._means)[self.leader].max()
        return np.maximum(worst - lead, self._shortfalls(means) - self._misses[self.leader])
