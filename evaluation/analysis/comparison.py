"""Applying the selection rule to the measured means of a sweep's candidates."""

import numpy as np
import pandas as pd

from evaluation.analysis.pareto import ranks
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.selection import NO_WINNER, SelectionRule
from evaluation.analysis.statistics import RunStats


class Comparison(SelectionRule):
    """The candidates of some runs, compared by the user's objectives and constraints.

    `comparable` marks the candidates that have every metric needed. For each other one, `notes`
    says why not. If `clean_only`, only metrics of the uncorrupted sets are used. `unmeasured` lists
    needed metrics that no run has, and while there is one, no candidate is comparable.
    """

    def __init__(self, stats: RunStats, preferences: Preferences, clean_only: bool = False) -> None:
        preferences = preferences.clean_only(stats.metrics) if clean_only else preferences
        super().__init__(preferences, stats.maxima, list(stats.names))
        self.unmeasured = [name for name in preferences.named if name not in stats.metrics]
        self.stats, self.clean_only = stats, clean_only
        self.means = stats.means[self.metrics].to_numpy()
        self.notes = self._notes()
        self.comparable = self.notes == ""

    @classmethod
    def so_far(cls, stats: RunStats, preferences: Preferences) -> "Comparison":
        """Return the comparison to show for a sweep that may be unfinished.

        It is `clean_only` while no run is complete, or while the leader on the clean sets still
        waits for its full evaluation.
        """
        partial = stats.results.partial
        unfinished = stats.names.isin(stats.results.candidate[partial])
        finished = stats.results.query("status == 'complete'").candidate
        waiting = unfinished & stats.having("pending") & ~stats.names.isin(finished)
        if not partial.any() or not (finished.empty or waiting.any()):
            return cls(stats, preferences)
        clean_only = cls(stats, preferences, clean_only=True)
        if finished.empty or (clean_only.winner != NO_WINNER and waiting[clean_only.winner]):
            return clean_only
        return cls(stats, preferences)

    def _notes(self) -> np.ndarray:
        stats = self.stats
        diverged, failed, pending, skipped = map(
            stats.having, ("diverged", "failed", "pending", "skipped")
        )

        def note(row: int) -> str:
            if diverged[row]:
                return "diverged"
            absent = [*np.array(self.metrics)[np.isnan(self.means[row])], *self.unmeasured]
            scored = self.objectives and stats.n_seeds.iloc[row]
            if scored and not absent:
                return ""
            if failed[row]:
                return "failed"
            if pending[row]:
                return "unfinished" if scored else "no results"
            if skipped[row]:
                return "skipped"
            return f"lacks {', '.join(absent)}" if scored else "no results"

        return np.array(list(map(note, range(len(self.means)))), object)

    def allowed(self, means: np.ndarray) -> np.ndarray:
        """Return a mask of the candidates that are comparable and meet every constraint."""
        if not self.comparable.any():
            return np.zeros(means.shape[:-1], bool)
        return self.comparable & self.meets_constraints(means)

    def choose(self, means: np.ndarray) -> np.ndarray:
        return self.least_regret(means, self.allowed(means))

    @property
    def winner(self) -> int:
        return int(self.choose(self.means))

    def ranks(self) -> np.ndarray:
        """Return each candidate's Pareto rank, or 0 if it is not allowed."""
        found, allowed = np.zeros(len(self.means), int), self.allowed(self.means)
        found[allowed] = ranks(self.utilities(self.means[allowed]))
        return found

    def summary(self) -> pd.DataFrame:
        """Return each candidate's means and standard deviations, and whether it is on the front."""
        stats = self.stats
        values = stats.means.add_suffix("_mean").join(stats.stds.add_suffix("_std"))
        values = values.assign(n_seeds=stats.n_seeds, pareto=self.ranks() == 1)
        return stats.candidates.described(values)
