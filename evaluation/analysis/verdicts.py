"""The winner of a contest, and the verdict on each rival: worse, tied or undecided."""

from functools import cached_property

import numpy as np
import pandas as pd

from evaluation.analysis.contest import Contest
from evaluation.analysis.criteria import NOBODY
from evaluation.analysis.draws import odds
from evaluation.analysis.evidence import Intervals
from evaluation.metrics import METRICS

RECOMMENDED, TIED, UNDECIDED, WORSE = "recommended", "tied", "undecided", "worse"
SEEDS, IMAGES, BOTH = "more seeds", "more test images", "more seeds and more test images"
MARGINS = "the trade-off is even: other margins"
_ERROR_RATE = 0.05


class Verdicts:
    """`winner` is a row or NOBODY. The `qualified` meet the constraints, and have a `verdict` each.

    `order` has the rows from the least worst-case regret to the most.
    """

    def __init__(self, contest: Contest) -> None:
        self.contest, self.qualified = contest, contest.allowed(contest.means)
        self.winner = contest.winner
        self.odds = odds(contest, self.winner)
        self.regrets = contest.regrets(contest.means, self.qualified)
        worst, sums = self.regrets.max(axis=1, initial=0), self.regrets.sum(axis=1)
        self.order = np.lexsort([np.argsort(contest.precedence), sums, worst])
        self.verdict = np.full(len(contest.means), "", object)
        if self.winner != NOBODY:
            self.verdict[self.qualified] = UNDECIDED
            self.verdict[self.qualified & self._worse()] = WORSE
            self.verdict[self.qualified & self._tied()] = TIED
            self.verdict[self.winner] = RECOMMENDED

    @cached_property
    def leads(self) -> Intervals:
        """The winner's lead over each entrant, as arrays (entrants, objectives), in margins."""
        contest, everyone, each = self.contest, np.arange(len(self.qualified)), []
        gains = contest.gains(contest.means)
        for name, gaps in zip(contest.objectives, (gains[self.winner] - gains).T, strict=True):
            pair = (self.winner, everyone) if METRICS[name].sign > 0 else (everyone, self.winner)
            exact = Intervals(gaps, gaps, gaps, 0 * gaps, 0 * gaps)
            each.append(exact if METRICS[name].cost else contest.evidence[name].differences(*pair))
        return Intervals(*(np.stack(each, axis=-1) / contest.steps).round(9))

    def _tied(self) -> np.ndarray:
        """Every interval lies within its margin. Without seeds, none is known to be that narrow."""
        leads = self.leads
        return ((leads.low >= -1) & (leads.high <= 1) & ~np.isnan(leads.seeds)).all(axis=1)

    def _worse(self) -> np.ndarray:
        """The winner leads measurably on an objective, and hardly ever has the larger regret.

        The winner is the luckiest of many, so "hardly ever" allows for their number by Holm's
        steps. That is, it allows only for those that are not themselves shown to be worse.
        """
        shares = np.sort(self.odds.no_worse[self.qualified])
        passes = shares <= _ERROR_RATE / np.arange(len(shares), 0, -1)
        first_to_stay = shares[np.argmin(passes)]  # There is one: the winner's own share is 1.
        return (self.odds.no_worse < first_to_stay) & (self.leads.low > 0).any(axis=1)

    @cached_property
    def remedies(self) -> np.ndarray:
        """What could settle each entrant's verdict, were its gaps to stay as they are."""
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
        """The entrants with that verdict, the nearest rival first."""
        return self.order[self.verdict[self.order] == verdict]

    def table(self) -> pd.DataFrame:
        contest, ranks = self.contest, self.contest.ranks()
        table = contest.evidence.means[contest.metrics].assign(
            n_seeds=contest.evidence.n_seeds,
            pareto=ranks == 1,
            rank=pd.array([rank or None for rank in ranks], dtype="Int64"),
            front_frequency=self.odds.front,
            note=np.where(contest.sound & ~self.qualified, "breaks a constraint", contest.notes),
            verdict=self.verdict,
            chance=self.odds.best,
        )
        return contest.evidence.entrants.described(table)

    def standings(self) -> pd.DataFrame:
        """The table with each `entrant`, from the winner to the largest worst-case regret.

        Entrants that have not been tried are left out.
        """
        evidence = self.contest.evidence
        table = evidence.entrants.named(self.table()).iloc[self.order]
        tried = (table.n_seeds > 0) | table.note.isin(["diverged", "failed"])
        return table[tried].sort_values("n_seeds", key=lambda seeds: seeds == 0, kind="stable")
