"""A contest: the entrants of some evidence, compared by some aims."""

import numpy as np
import pandas as pd

from evaluation.analysis.aims import Aims
from evaluation.analysis.criteria import NOBODY, Criteria
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.pareto import ranks


class Contest(Criteria):
    """An entrant is `sound` if it can be compared at all, and else its entry in `notes` says why.

    An `early` contest leaves out the aims that the clean images cannot show. While an aim is
    `unmeasured` by any run, no one is sound.
    """

    def __init__(self, evidence: Evidence, aims: Aims, early: bool = False) -> None:
        aims = aims.early(evidence.metrics) if early else aims
        super().__init__(aims, evidence.tops, list(evidence.names))
        self.unmeasured = [name for name in aims.named if name not in evidence.metrics]
        self.evidence, self.early = evidence, early
        self.means = evidence.means[self.metrics].to_numpy()
        self.notes = self._notes()
        self.sound = self.notes == ""

    @classmethod
    def so_far(cls, evidence: Evidence, aims: Aims) -> "Contest":
        """It is early while the leader on the clean images, or everyone, waits for the rest."""
        partial = evidence.results.partial
        unfinished = evidence.names.isin(evidence.results.entrant[partial])
        finished = evidence.results.query("status == 'complete'").entrant
        waiting = unfinished & evidence.having("pending") & ~evidence.names.isin(finished)
        if not partial.any() or not (finished.empty or waiting.any()):
            return cls(evidence, aims)
        early = cls(evidence, aims, early=True)
        if finished.empty or (early.winner != NOBODY and waiting[early.winner]):
            return early
        return cls(evidence, aims)

    def _notes(self) -> np.ndarray:
        evidence = self.evidence
        diverged, failed, pending, skipped = map(
            evidence.having, ("diverged", "failed", "pending", "skipped")
        )

        def note(row: int) -> str:
            if diverged[row]:
                return "diverged"
            absent = [*np.array(self.metrics)[np.isnan(self.means[row])], *self.unmeasured]
            scored = self.objectives and evidence.n_seeds.iloc[row]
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
        """Which entrants are sound and meet every rule."""
        if not self.sound.any():
            return np.zeros(means.shape[:-1], bool)
        return self.sound & self.meets_rules(means)

    def choose(self, means: np.ndarray) -> np.ndarray:
        return self.least_regret(means, self.allowed(means))

    @property
    def winner(self) -> int:
        return int(self.choose(self.means))

    def ranks(self) -> np.ndarray:
        """Pareto ranks, with 0 for the entrants that are left out."""
        found, allowed = np.zeros(len(self.means), int), self.allowed(self.means)
        found[allowed] = ranks(self.gains(self.means[allowed]))
        return found

    def summary(self) -> pd.DataFrame:
        """Each entrant's means and standard deviations, and whether it is on the front."""
        evidence = self.evidence
        figures = evidence.means.add_suffix("_mean").join(evidence.stds.add_suffix("_std"))
        figures = figures.assign(n_seeds=evidence.n_seeds, pareto=self.ranks() == 1)
        return evidence.entrants.described(figures)
