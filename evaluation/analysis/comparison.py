"""Applying the selection rule to the measured means of a sweep's candidates."""

from functools import cached_property

import numpy as np
import pandas as pd

from evaluation.analysis.pareto import ranks
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.selection import NO_WINNER, SelectionRule
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.definitions import METRICS


class Comparison(SelectionRule):
    """The candidates of some runs, compared by the user's objectives and constraints.

    `comparable` marks the candidates that have every metric needed. For each other one, `notes`
    says why not. If `clean_only`, only metrics of the uncorrupted sets are used. `unmeasured` lists
    needed metrics that no run has, and while there is one, no candidate is comparable.

    A candidate that was scored on single folds costs more than one that was scored on all, and its
    means are noisier. So it may win only if it beats the best of those, the `incumbent`, by leads
    that are beyond the noise of the images that both were scored on.
    """

    def __init__(self, stats: RunStats, preferences: Preferences, clean_only: bool = False) -> None:
        preferences = preferences.clean_only(stats.metrics) if clean_only else preferences
        super().__init__(preferences, stats.maxima, list(stats.names))
        self.unmeasured = [name for name in preferences.named if name not in stats.metrics]
        self.stats, self.clean_only = stats, clean_only
        self.balanced = "balanced_accuracy" in (*self.metrics, *preferences.defaults)
        self.means = stats.means[self.metrics].to_numpy()
        self.notes = self._notes()
        self.comparable = self.notes == ""
        cheap = self.allowed(self.means) & ~stats.one_fold & stats.one_fold.any()
        self.incumbent = int(self.least_regret(self.means, cheap))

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

    @cached_property
    def _lead_needed(self) -> np.ndarray:
        """The lead over the incumbent (candidates, objectives) that a candidate needs to count."""
        needed = np.zeros((len(self.means), len(self.objectives)))
        rows = np.flatnonzero(self.stats.one_fold & self.comparable)
        for column, name in enumerate(self.objectives):
            if not METRICS[name].cost:
                leads = self.stats[name].differences(rows, self.incumbent)
                noise = np.where(np.isnan(leads.images), leads.seeds, leads.images)
                needed[rows, column] = np.nan_to_num(noise, nan=np.inf)
        return needed

    def unproven(self, means: np.ndarray) -> np.ndarray:
        """Return a mask of the one-fold candidates that are not shown to beat the incumbent.

        One does if, in margins, its largest lead that counts exceeds its largest shortfall.
        """
        if self.incumbent == NO_WINNER:
            return np.zeros(means.shape[:-1], bool)
        utilities = self.utilities(means)
        leads = utilities - utilities[..., [self.incumbent], :]
        gain = (np.where(leads > self._lead_needed, leads, 0) / self.scaled_margins).max(axis=-1)
        loss = (-leads / self.scaled_margins).max(axis=-1).clip(0)
        return self.stats.one_fold & ~(gain > loss)

    def choose(self, means: np.ndarray) -> np.ndarray:
        return self.least_regret(means, self.allowed(means) & ~self.unproven(means))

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
