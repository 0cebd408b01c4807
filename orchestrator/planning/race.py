"""The race: a programme that spends only on entrants that can still be recommended.

1. The probes shortlist the backbones.
2. Every entrant on those runs its first seed, and is scored on the clean images.
3. Those in reach of the lead, and the runners-up, are scored on the corruptions too.
4. The best of them get a second seed, and the best of those the later ones.
5. Whoever leads gets every seed, so that no one wins on one lucky run.

It reads only the heats that it has itself entered, each round after the one before. So neither
the order in which steps finish nor what else the store holds can change it.
"""

import math
from collections.abc import Sequence

import numpy as np

from adaptation.errors import counted
from evaluation.analysis.contenders import Contenders
from evaluation.analysis.criteria import Criteria
from evaluation.metrics import METRICS
from evaluation.wording import joined
from orchestrator.planning.programme import PROBE, Entrant, Heat, Lineup, Look, Programme

_LUCK = 0.05  # How much better than its first seed an entrant might turn out.
_BRITTLENESS = 0.15  # How much more than a rival the leader might lose to the corruptions.
_SECOND_SEEDS = 1 / 6  # Of the number of protocols; at least two.
_LATER_SEEDS = 1 / 3  # Of the second seeds.


class Race(Programme):
    """`places` is how many backbones go on after the probes."""

    def __init__(self, lineup: Lineup, look: Look, places: int) -> None:
        self._places = places
        super().__init__(lineup, look)

    def _plan(self) -> None:
        lineup = self.lineup
        self._criteria = Criteria(lineup.aims, self._tops, self._names)
        self._sums = np.zeros((len(self._entrants), len(self._criteria.metrics)))
        self._seeds = np.zeros(len(self._entrants), int)  # How many are scored whole.

        backbones = self._shortlist()
        pairs = [Entrant(backbone, p) for backbone in backbones for p in lineup.protocols]
        field = [self._rows[each] for each in sorted(pairs, key=lambda e: e.protocol != PROBE)]
        self._first_seeds(field)
        quota = max(2, math.ceil(_SECOND_SEEDS * len(lineup.protocols)))
        self._runners_up(field, quota)
        self._second_chances(field)
        for turn in range(1, lineup.seeds):
            self._further_seeds(field, quota if turn == 1 else math.ceil(_LATER_SEEDS * quota))
        while (standing := self._standing()) and self._seeds[standing.leader] < lineup.seeds:
            self._run_whole([standing.leader], self._sure)
        if self._sure:
            self._explain(field)

    def _shortlist(self) -> list[str]:
        lineup = self.lineup
        limits = [rule for rule in lineup.aims.rules if METRICS[rule.metric].cost]
        if len(lineup.backbones) == 1 and not limits:
            return list(lineup.backbones)
        kept: list[str] = []
        for backbone in self._scout():
            row = self._rows[Entrant(backbone, PROBE)]
            figures = dict(zip(self._early.metrics, self._clean[row], strict=True))
            known = self._sure and not self._lost[row]
            broken = [rule for rule in limits if known and not rule.met_by(figures[rule.metric])]
            if broken:
                self._drop(backbone, f"its backbone breaks {broken[0]}")
            elif len(kept) < self._places:
                kept.append(backbone)
            elif self._sure:
                self._drop(backbone, f"its backbone's probe trailed {joined(kept)}")
        return kept

    def _drop(self, backbone: str, reason: str) -> None:
        self.dropped |= {Entrant(backbone, protocol): reason for protocol in self.lineup.protocols}

    def _first_seeds(self, field: Sequence[int]) -> None:
        """Each is compared with those before it, so that no corruptions wait for the last."""
        started = seen = self._sure
        for count, row in enumerate(field, 1):
            seen &= self._preview(row, started)
            if not self._lost[row]:
                so_far = Contenders(self._early, self._clean, self._among(field[:count]))
                if so_far.in_reach(_LUCK)[row]:
                    self._run_whole([row], seen)

    def _runners_up(self, field: Sequence[int], quota: int) -> None:
        """Only beside its nearest rivals can a clear leader show that the corruptions undo it."""
        if (among := self._among(field)).any():
            clean = Contenders(self._early, self._clean, among)
            able = among & clean.in_reach(_BRITTLENESS)
            best = [row for row in clean.order() if able[row]][:quota]
            self._run_whole([row for row in best if not self._seeds[row]], self._sure)

    def _second_chances(self, field: Sequence[int]) -> None:
        """The corruptions may have set the leader back, and so brought others within reach."""
        previewed = [self._rows[e] for e, *_ in self.heats if e.protocol in self.lineup.protocols]
        while True:
            waiting = self._among(field) & (self._seeds == 0)
            rows = set(np.flatnonzero(waiting).tolist())
            if standing := self._standing():
                rows = set(np.flatnonzero(waiting & standing.in_reach(_LUCK)).tolist())
                rows |= standing.record_holders(self._among(previewed) & (self._seeds == 0))
            if not rows:
                return
            self._run_whole(sorted(rows), self._sure)

    def _further_seeds(self, field: Sequence[int], quota: int) -> None:
        if standing := self._standing():
            luck = _LUCK / np.sqrt(self._seeds.clip(1))
            able = self._among(field) & (self._seeds > 0) & standing.in_reach(luck)
            self._run_whole([row for row in standing.order() if able[row]][:quota], self._sure)

    def _run_whole(self, rows: Sequence[int], sure: bool) -> None:
        """Each entrant's next seed."""
        means = self._means()
        for row in rows:
            heat = Heat(self._entrants[row], int(self._seeds[row]), whole=True)
            self._sums[row] += self._filled(self._enter(heat, sure), self._criteria, means[row])
            self._seeds[row] += 1

    def _means(self) -> np.ndarray:
        """Over the whole runs. An entrant that has none has only its figures on clean images."""
        clean = np.full_like(self._sums, np.nan)
        for column, name in enumerate(self._criteria.metrics):
            if name in self._early.metrics:
                clean[:, column] = self._clean[:, self._early.metrics.index(name)]
        seeds = self._seeds[:, None]
        return np.where(seeds > 0, self._sums / seeds.clip(1), clean)

    def _standing(self) -> Contenders | None:
        judged = (self._seeds > 0) & ~self._lost
        return Contenders(self._criteria, self._means(), judged) if judged.any() else None

    def _explain(self, field: Sequence[int]) -> None:
        standing = self._standing()
        for row in field:
            seeds = int(self._seeds[row])
            reason = "another of its runs failed or diverged"
            if standing and not self._lost[row]:
                when = f"after {counted(seeds, 'seed')}" if seeds else "on the clean images"
                reason = f"it trailed {self._names[standing.leader]} {when}"
            self.dropped[self._entrants[row]] = reason
