"""The race: a run order that only runs candidates that can still be recommended.

1. The probes shortlist the backbones.
2. Every candidate on those backbones runs its first seed, and is evaluated on the clean sets.
3. Those that could still win, and the runners-up, get the full evaluation.
4. The best of them get a second seed, and the best of those the later seeds.
5. Whichever leads gets every seed, so that none wins on one lucky run.

It reads only the metrics of runs that it has planned itself, round by round. So neither the order
in which steps finish nor what else the store holds can change it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from adaptation.errors import plural
from adaptation.methods.protocols import PROBE
from evaluation.analysis.ranking import Ranking
from evaluation.analysis.selection import SelectionRule
from evaluation.formatting import joined
from evaluation.metrics.definitions import METRICS
from orchestrator.planning.run_order import (
    Candidate,
    CandidateGrid,
    MetricsOf,
    PlannedRun,
    RunOrder,
)

_SEED_SLACK = 0.05  # How much better than its first seed a candidate might turn out.
_CORRUPTION_SLACK = 0.15  # How much more than a rival the leader might lose to the corruptions.
_SECOND_SEEDS = 1 / 6  # How many get a second seed, as a fraction of the protocols.
_LATER_SEEDS = 1 / 3  # How many get each later seed, as a fraction of those.


class Race(RunOrder):
    """A run order that drops hopeless candidates.

    `max_backbones` go on after the probes, besides any that are only probed. Those of least
    `effort` go first, so that a slow one cannot use up a budget before any has been fine-tuned.
    """

    def __init__(
        self,
        grid: CandidateGrid,
        metrics_of: MetricsOf,
        max_backbones: int,
        effort: Callable[[str], float] = lambda backbone: 0,
    ) -> None:
        self._max_backbones, self._effort = max_backbones, effort
        super().__init__(grid, metrics_of)

    def _plan(self) -> None:
        grid = self.grid
        self._rule = SelectionRule(grid.preferences, self._maxima, self._names)
        self._sums = np.zeros((len(self._candidates), len(self._rule.metrics)))
        self._seeds = np.zeros(len(self._candidates), int)  # Those with a full evaluation.

        pairs = grid.candidates(sorted(self._shortlist(), key=self._effort))
        shortlisted = [
            self._rows[each] for each in sorted(pairs, key=lambda e: e.protocol != PROBE)
        ]
        self._first_seeds(shortlisted)
        quota = max(2, math.ceil(_SECOND_SEEDS * len(grid.protocols)))
        self._runners_up(shortlisted, quota)
        self._second_chances(shortlisted)
        for seed_index in range(1, grid.seeds):
            count = quota if seed_index == 1 else math.ceil(_LATER_SEEDS * quota)
            self._further_seeds(shortlisted, count)
        while (ranking := self._ranking()) and self._seeds[ranking.leader] < grid.seeds:
            self._run_full([ranking.leader], self._certain)
        if self._certain:
            self._explain(shortlisted)

    def _shortlist(self) -> list[str]:
        """Return the backbones that go on after the probes, and drop the others."""
        grid = self.grid
        limits = [each for each in grid.preferences.constraints if METRICS[each.metric].cost]
        if len(grid.backbones) == 1 and not limits:
            return list(grid.backbones)
        kept: list[str] = []
        only_probed: list[str] = []
        for backbone in self._probe_backbones():
            row = self._rows[Candidate(backbone, PROBE)]
            metrics = dict(zip(self._clean_rule.metrics, self._clean_means[row], strict=True))
            known = self._certain and not self._failed[row]
            broken = [each for each in limits if known and not each.met_by(metrics[each.metric])]
            if broken:
                self._drop(backbone, f"its backbone breaks {broken[0]}")
            elif backbone in grid.probe_only:
                only_probed.append(backbone)
            elif len(kept) < self._max_backbones:
                kept.append(backbone)
            elif self._certain:
                self._drop(backbone, f"its backbone's probe trailed {joined(kept)}")
        return kept + only_probed

    def _drop(self, backbone: str, reason: str) -> None:
        self.dropped |= dict.fromkeys(self.grid.candidates([backbone]), reason)

    def _first_seeds(self, shortlisted: Sequence[int]) -> None:
        """Plan each candidate's clean evaluation, and its full one if it could win.

        Each is compared only with those before it, so that no full evaluation waits for the last.
        """
        started = seen = self._certain
        for count, row in enumerate(shortlisted, 1):
            seen &= self._run_clean(row, started)
            so_far = self._among(shortlisted[:count])
            if so_far[row] and self._clean_ranking(so_far).could_win(_SEED_SLACK)[row]:
                self._run_full([row], seen)

    def _runners_up(self, shortlisted: Sequence[int], quota: int) -> None:
        """Plan full evaluations for the best `quota` candidates on the clean sets.

        Even a clear leader may lose to its nearest rivals on the corrupted sets.
        """
        if (among := self._among(shortlisted)).any():
            clean = self._clean_ranking(among)
            able = among & clean.could_win(_CORRUPTION_SLACK)
            best = [row for row in clean.order() if able[row]][:quota]
            self._run_full([row for row in best if not self._seeds[row]], self._certain)

    def _second_chances(self, shortlisted: Sequence[int]) -> None:
        """Plan full evaluations for any that could win, now that the leader's is known."""
        begun = [self._rows[c] for c, *_ in self.planned_runs if c.protocol in self.grid.protocols]
        while True:
            waiting = self._among(shortlisted) & (self._seeds == 0)
            rows = set(np.flatnonzero(waiting).tolist())
            if ranking := self._ranking():
                rows = set(np.flatnonzero(waiting & ranking.could_win(_SEED_SLACK)).tolist())
                rows |= ranking.best_on_an_objective(self._among(begun) & (self._seeds == 0))
            if not rows:
                return
            self._run_full(sorted(rows), self._certain)

    def _further_seeds(self, shortlisted: Sequence[int], quota: int) -> None:
        """Plan another seed for the best `quota` candidates that could still win."""
        if ranking := self._ranking():
            slack = _SEED_SLACK / np.sqrt(self._seeds.clip(1))
            able = self._among(shortlisted) & (self._seeds > 0) & ranking.could_win(slack)
            self._run_full([row for row in ranking.order() if able[row]][:quota], self._certain)

    def _run_full(self, rows: Sequence[int], certain: bool) -> None:
        """Plan the next seed of each of these candidates, with the full evaluation."""
        means = self._means()
        for row in rows:
            planned = PlannedRun(self._candidates[row], int(self._seeds[row]), full=True)
            self._sums[row] += self._filled(self._add(planned, certain), self._rule, means[row])
            self._seeds[row] += 1

    def _means(self) -> np.ndarray:
        """Return each candidate's means over its full evaluations, or its clean-set metrics."""
        clean = np.full_like(self._sums, np.nan)
        for column, name in enumerate(self._rule.metrics):
            if name in self._clean_rule.metrics:
                clean[:, column] = self._clean_means[:, self._clean_rule.metrics.index(name)]
        seeds = self._seeds[:, None]
        return np.where(seeds > 0, self._sums / seeds.clip(1), clean)

    def _ranking(self) -> Ranking | None:
        evaluated = (self._seeds > 0) & ~self._failed
        return Ranking(self._rule, self._means(), evaluated) if evaluated.any() else None

    def _explain(self, shortlisted: Sequence[int]) -> None:
        """Record, for each candidate, the reason that any further runs of it are skipped."""
        ranking = self._ranking()
        for row in shortlisted:
            seeds = int(self._seeds[row])
            reason = "another of its runs failed or diverged"
            if ranking and not self._failed[row]:
                when = f"after {plural(seeds, 'seed')}" if seeds else "on the clean images"
                reason = f"it trailed {self._names[ranking.leader]} {when}"
            self.dropped[self._candidates[row]] = reason
