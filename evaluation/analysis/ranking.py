"""Ranking candidates whose metrics are only partly known, to decide which to run further."""

import numpy as np

from evaluation.analysis.selection import DIGITS, SelectionRule
from evaluation.metrics.definitions import METRICS


class Ranking:
    """The current leader, and how far each other candidate is behind it.

    `means` (candidates, metrics) is NaN where unknown, and an unknown value might be the best.
    `evaluated` marks the candidates that have every metric, of which there must be one. `leader` is
    the selection rule's choice among them or, if none meets the constraints, the nearest to doing
    so.
    """

    def __init__(self, rule: SelectionRule, means: np.ndarray, evaluated: np.ndarray) -> None:
        self._rule, self._means = rule, means
        self._misses = self._shortfalls(means)
        nearest = evaluated & (self._misses == self._misses[evaluated].min())
        self.leader = int(rule.least_regret(means, nearest))
        self._best = rule.utilities(means)[nearest].max(axis=0)

    def order(self) -> np.ndarray:
        """Return all rows, with the leader first and the others by how far they are behind."""
        sums = np.nansum(self._regrets(self._means), axis=1)
        rest = np.arange(len(sums)) != self.leader
        ties = np.argsort(self._rule.tie_order)
        return np.lexsort([ties, sums, self._behind(self._means), rest])

    def could_win(self, slack: np.ndarray | float) -> np.ndarray:
        """Return a mask of those that would tie or lead if all but their costs gained `slack`."""
        signs = [0 if METRICS[m].cost else METRICS[m].sign for m in self._rule.metrics]
        return self._behind(self._means + np.reshape(slack, (-1, 1)) * signs) <= 0

    def best_on_an_objective(self, among: np.ndarray) -> set[int]:
        """Return the rows `among` those given that beat every evaluated candidate on an objective.

        Evaluating one of them would change the regret of all the others.
        """
        regrets = np.nan_to_num(self._regrets(self._means))
        regrets[~among | (self._misses > 0)] = 0
        return {int(column.argmin()) for column in regrets.T if column.min() < 0}

    def _regrets(self, means: np.ndarray) -> np.ndarray:
        return (self._best - self._rule.utilities(means)).round(DIGITS) / self._rule.scaled_margins

    def _shortfalls(self, means: np.ndarray) -> np.ndarray:
        """Return each candidate's largest violation of a constraint, in hundredths."""
        found = np.zeros(len(means))
        for constraint in self._rule.constraints:
            values = means[:, self._rule.metrics.index(constraint.metric)].round(DIGITS)
            gaps = 100 * np.abs(values - constraint.bound) + 10.0**-DIGITS
            found = np.fmax(found, np.where(constraint.met_by(values), 0, gaps))
        return found

    def _behind(self, means: np.ndarray) -> np.ndarray:
        """Return how far each would trail the leader with these means, in regret or violation."""
        worst = np.fmax.reduce(self._regrets(means), axis=1, initial=-np.inf)
        lead = self._regrets(self._means)[self.leader].max()
        return np.maximum(worst - lead, self._shortfalls(means) - self._misses[self.leader])
