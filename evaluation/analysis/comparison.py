"""Applying the selection rule to the measured means of a sweep's candidates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from evaluation.analysis.ensembles import promising_ensembles
from evaluation.analysis.pareto import ranks
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.selection import NO_WINNER, SelectionRule
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.definitions import METRICS

_ACCURACIES = "id_accuracy", "balanced_accuracy"
_NOT_ANCHORED = "it is not anchored on the class names, which helps on unfamiliar images"
_NOT_PROMISING = "an average of the best probes tends to do better on new images"
_ONE_FOLD = "it costs more to train"


class _Hurdle(NamedTuple):
    """The lead over the `incumbent` (candidates, objectives) that is `needed` of `challengers`.

    `drawback` says in words why they need one.
    """

    challengers: np.ndarray
    incumbent: int
    needed: np.ndarray
    drawback: str


class Comparison(SelectionRule):
    """The candidates of some runs, compared by the user's objectives and constraints.

    `comparable` marks the candidates that have every metric needed. For each other one, `notes`
    says why not. If `clean_only`, only metrics of the uncorrupted sets are used. `unmeasured` lists
    needed metrics that no run has, and while there is one, no candidate is comparable.

    Three kinds of candidate are preferred, and another may win only if it beats the best of them by
    leads beyond the noise of the images that both were scored on. Those that are anchored on the
    class names are, as they hold best under shift. So are the `promising_ensembles`, if accuracy is
    an objective. So are those that were scored on all folds, as the others cost more and have
    noisier means.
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
    def _hurdles(self) -> list[_Hurdle]:
        stats, hurdles = self.stats, []
        left = self.allowed(self.means) & ~stats.one_fold

        def prefer(preferred: np.ndarray, others: np.ndarray, drawback: str) -> None:
            if preferred.any() and others.any():
                hurdles.append(self._hurdle(others, preferred, drawback))
                left[self._not_cleared(self.means, hurdles[-1])] = False

        prefer(left & stats.anchored, ~stats.one_fold & ~stats.anchored, _NOT_ANCHORED)
        if accuracy := next((name for name in self.objectives if name in _ACCURACIES), None):
            promising = promising_ensembles(stats, accuracy, among=left)
            prefer(promising, ~stats.one_fold & ~promising, _NOT_PROMISING)
        prefer(left, stats.one_fold, _ONE_FOLD)
        return hurdles

    def _hurdle(self, challengers: np.ndarray, preferred: np.ndarray, drawback: str) -> _Hurdle:
        incumbent = int(self.least_regret(self.means, preferred))
        needed = np.zeros((len(self.means), len(self.objectives)))
        rows = np.flatnonzero(challengers & self.comparable)
        for column, name in enumerate(self.objectives):
            if not METRICS[name].cost:
                leads = self.stats[name].differences(rows, incumbent)
                noise = np.where(np.isnan(leads.images), leads.seeds, leads.images)
                needed[rows, column] = np.nan_to_num(noise, nan=np.inf)
        return _Hurdle(challengers, incumbent, needed, drawback)

    def _not_cleared(self, means: np.ndarray, hurdle: _Hurdle) -> np.ndarray:
        """Return a mask of the challengers that are not shown to beat the incumbent.

        One does if, in margins, its largest lead that counts exceeds its largest shortfall.
        """
        utilities = self.utilities(means)
        leads = utilities - utilities[..., [hurdle.incumbent], :]
        gain = (np.where(leads > hurdle.needed, leads, 0) / self.scaled_margins).max(axis=-1)
        loss = (-leads / self.scaled_margins).max(axis=-1).clip(0)
        return hurdle.challengers & ~(gain > loss)

    def unproven(self, means: np.ndarray) -> np.ndarray:
        """Return a mask of the candidates that are not shown to beat a preferred one."""
        found = np.zeros(means.shape[:-1], bool)
        for hurdle in self._hurdles:
            found |= self._not_cleared(means, hurdle)
        return found

    def drawback(self, row: int) -> str:
        """Return why an unproven candidate needs a lead beyond noise, or "" for any other."""
        failed = (each for each in self._hurdles if self._not_cleared(self.means, each)[row])
        return next((each.drawback for each in failed), "")

    def choose(self, means: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        return self.least_regret(means, among & self.allowed(means) & ~self.unproven(means))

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
