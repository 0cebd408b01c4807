"""The winner of a comparison, and the verdict on each other candidate: worse, tied or undecided."""

from functools import cached_property

import numpy as np
import pandas as pd

from evaluation.analysis.comparison import Comparison
from evaluation.analysis.resampling import estimate_chances
from evaluation.analysis.selection import NO_WINNER
from evaluation.analysis.statistics import Intervals
from evaluation.metrics.definitions import METRICS

RECOMMENDED, TIED, UNDECIDED, WORSE = "recommended", "tied", "undecided", "worse"
UNPROVEN = "best, but may be guessing"
SEEDS, IMAGES, BOTH = "more seeds", "more images", "more seeds and more images"
MARGINS = "the trade-off is even: other margins"
_ERROR_RATE = 0.05


class Verdicts:
    """The verdict on each candidate that is `qualified`, which means that it is allowed to win.

    `winner` is a row or NO_WINNER. `order` has it first, and the other rows by their worst regret.
    The winner is called recommended only if it is `proven` to beat guessing.
    """

    def __init__(self, comparison: Comparison, proven: bool = True) -> None:
        self.comparison, self.qualified = comparison, comparison.allowed(comparison.means)
        self.winner = comparison.winner
        self.chances = estimate_chances(comparison, self.winner)
        self.regrets = comparison.regrets(comparison.means, self.qualified)
        worst, sums = self.regrets.max(axis=1, initial=0), self.regrets.sum(axis=1)
        others = np.arange(len(worst)) != self.winner
        self.order = np.lexsort([np.argsort(comparison.tie_order), sums, worst, others])
        self.verdict = np.full(len(comparison.means), "", object)
        if self.winner != NO_WINNER:
            self.verdict[self.qualified] = UNDECIDED
            self.verdict[self.qualified & self._worse()] = WORSE
            self.verdict[self.qualified & self._tied()] = TIED
            self.verdict[self.winner] = RECOMMENDED if proven else UNPROVEN

    @cached_property
    def leads(self) -> Intervals:
        """The winner's lead over each candidate, as arrays (candidates, objectives), in margins."""
        comparison, everyone, each = self.comparison, np.arange(len(self.qualified)), []
        utilities = comparison.utilities(comparison.means)
        for name, gaps in zip(
            comparison.objectives, (utilities[self.winner] - utilities).T, strict=True
        ):
            pair = (self.winner, everyone) if METRICS[name].sign > 0 else (everyone, self.winner)
            exact = Intervals(gaps, gaps, gaps, 0 * gaps, 0 * gaps)
            each.append(exact if METRICS[name].cost else comparison.stats[name].differences(*pair))
        return Intervals(*(np.stack(each, axis=-1) / comparison.scaled_margins).round(9))

    def _tied(self) -> np.ndarray:
        """Return a mask of those whose gaps are all within their margins.

        That takes several seeds.
        """
        leads = self.leads
        return ((leads.low >= -1) & (leads.high <= 1) & ~np.isnan(leads.seeds)).all(axis=1)

    def _worse(self) -> np.ndarray:
        """Return a mask of those that trail on an objective, and nearly always in regret.

        The winner is the luckiest of many, so the threshold for "nearly always" is corrected for
        their number by Holm's step-down method.
        """
        shares = np.sort(self.chances.no_worse[self.qualified])
        passes = shares <= _ERROR_RATE / np.arange(len(shares), 0, -1)
        first_to_stay = shares[np.argmin(passes)]  # The winner itself never passes.
        return (self.chances.no_worse < first_to_stay) & (self.leads.low > 0).any(axis=1)

    @cached_property
    def remedies(self) -> np.ndarray:
        """For each candidate, what could settle its verdict if its gaps stayed as they are."""
        leads = self.leads
        seeds, images = leads.seeds, np.nan_to_num(leads.images)
        behind = self.regrets.max(axis=1) - self.regrets[self.winner].max()

        def settled(left: np.ndarray) -> np.ndarray:
            return (behind > left.max(axis=1)) | (np.abs(leads.mean) + left <= 1).all(axis=1)

        by_seeds, by_images = settled(images), settled(seeds)
        mostly_images = (images**2).sum(axis=1) > (seeds**2).sum(axis=1)
        even = (np.hypot(seeds, images) <= 1).all(axis=1) & (leads.high < -1).any(axis=1)
        cases = [even, by_images & (mostly_images | ~by_seeds), by_seeds | ~images.any(axis=1)]
        return np.select(cases, [MARGINS, IMAGES, SEEDS], BOTH)

    def rows(self, verdict: str) -> np.ndarray:
        """Return the rows of the candidates with this verdict, the nearest to the winner first."""
        return self.order[self.verdict[self.order] == verdict]

    def table(self) -> pd.DataFrame:
        """Return the table of `pareto_front`."""
        comparison, ranks = self.comparison, self.comparison.ranks()
        table = comparison.stats.means[comparison.metrics].assign(
            n_seeds=comparison.stats.n_seeds,
            pareto=ranks == 1,
            rank=pd.array([rank or None for rank in ranks], dtype="Int64"),
            front_frequency=self.chances.front,
            note=np.where(
                comparison.comparable & ~self.qualified, "breaks a constraint", comparison.notes
            ),
            verdict=self.verdict,
        )
        return comparison.stats.candidates.described(table)

    def leaderboard(self) -> pd.DataFrame:
        """Return `table` with a column `candidate`, the winner first, and without untried ones."""
        stats = self.comparison.stats
        table = stats.candidates.named(self.table()).iloc[self.order]
        tried = (table.n_seeds > 0) | table.note.isin(["diverged", "failed"])
        return table[tried].sort_values("n_seeds", key=lambda seeds: seeds == 0, kind="stable")
