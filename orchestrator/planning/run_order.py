"""The order in which runs are done, as a pure function of the metrics known so far.

Every backbone's probe is first evaluated on the clean sets, as that tells the most for the least
work. The whole grid follows seed by seed, with the most promising backbone first.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from adaptation.methods.protocols import PROBE, Protocol
from evaluation.analysis.candidates import candidate_name
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.ranking import Ranking
from evaluation.analysis.selection import SelectionRule

_GUESS = 0.5  # The guess at a metric when there is nothing to go by.


class Candidate(NamedTuple):
    """A backbone, by its label, with a protocol."""

    backbone: str
    protocol: Protocol


class PlannedRun(NamedTuple):
    """A candidate's run with one seed. Unless it is `full`, it is evaluated on clean sets only."""

    candidate: Candidate
    seed_index: int
    full: bool


class CandidateGrid(NamedTuple):
    """What there is to run. `protocols` are in the order to try them, and runs have `metrics`.

    The backbones that are `probe_only` get no other protocol than the plain probe.
    """

    backbones: Sequence[str]
    protocols: Sequence[Protocol]
    seeds: int
    preferences: Preferences
    metrics: Sequence[str]
    probe_only: Collection[str] = ()

    def candidates(self, backbones: Sequence[str], backwards: bool = False) -> list[Candidate]:
        """Return these backbones' candidates, with each one's protocols in order or `backwards`."""
        pairs = product(backbones, self.protocols[:: -1 if backwards else 1])
        return [Candidate(b, p) for b, p in pairs if p == PROBE or b not in self.probe_only]


# Gives a planned run's metrics: None until it has ended, and empty if it failed or diverged.
MetricsOf = Callable[[PlannedRun], Mapping[str, float] | None]


class RunOrder:
    """Plans every run of the grid.

    `planned_runs` has them in order, each with whether it is certain or only a guess that awaits
    some metrics. `ranked` has the backbones with the best probes first, once that is known.
    `dropped` has the reason for each candidate that gets no further runs.
    """

    def __init__(self, grid: CandidateGrid, metrics_of: MetricsOf) -> None:
        self.grid, self._metrics_of = grid, metrics_of
        self.planned_runs: dict[PlannedRun, bool] = {}
        self.dropped: dict[Candidate, str] = {}
        self.ranked: list[str] = []
        self._certain = True  # Whether all the metrics that were asked for so far are known.

        protocols = dict.fromkeys([PROBE, *grid.protocols])
        self._candidates = [Candidate(*pair) for pair in product(grid.backbones, protocols)]
        self._rows = {candidate: row for row, candidate in enumerate(self._candidates)}
        several = len(grid.backbones) > 1
        self._names = [candidate_name(str(p), b, several) for b, p in self._candidates]
        self._maxima = dict.fromkeys(grid.metrics, 1.0)
        self._clean_rule = SelectionRule(grid.preferences.clean_only(), self._maxima, self._names)
        self._clean_means = np.full((len(self._candidates), len(self._clean_rule.metrics)), np.nan)
        self._failed = np.zeros(len(self._candidates), bool)
        self._plan()

    def _plan(self) -> None:
        grid = self.grid
        backbones = self._probe_backbones() if PROBE in grid.protocols else grid.backbones
        for seed_index in range(grid.seeds):
            # Later seeds start with their longest runs, so that no slot idles at the end.
            for candidate in grid.candidates(backbones, backwards=seed_index > 0):
                # A probe's full evaluation reuses its clean one's predictions, and so waits.
                waits = PlannedRun(candidate, seed_index, full=False) in self.planned_runs
                planned = PlannedRun(candidate, seed_index, full=True)
                self.planned_runs[planned] = self._certain or not waits

    def _probe_backbones(self) -> list[str]:
        """Plan every backbone's probe, and return the backbones with the most promising first."""
        rows = [self._rows[Candidate(backbone, PROBE)] for backbone in self.grid.backbones]
        for row in rows:
            self._run_clean(row, certain=True)
        ranked = []
        if (evaluated := self._among(rows)).any():
            order = self._clean_ranking(evaluated).order()
            ranked = [self._candidates[row].backbone for row in order if evaluated[row]]
        self.ranked = ranked if self._certain else []
        return list(dict.fromkeys([*ranked, *self.grid.backbones]))

    def _clean_ranking(self, among: np.ndarray) -> Ranking:
        return Ranking(self._clean_rule, self._clean_means, among)

    def _among(self, rows: Sequence[int]) -> np.ndarray:
        """Return a mask of these rows, without the candidates that failed or diverged."""
        mask = np.zeros(len(self._candidates), bool)
        mask[list(rows)] = True
        return mask & ~self._failed

    def _run_clean(self, row: int, certain: bool) -> bool:
        """Plan the clean evaluation of a candidate's first seed. Returns whether it has ended."""
        metrics = self._add(PlannedRun(self._candidates[row], 0, full=False), certain)
        probe = self._clean_means[self._rows[Candidate(self._candidates[row].backbone, PROBE)]]
        self._clean_means[row] = self._filled(metrics, self._clean_rule, like=probe)
        return metrics is not None

    def _add(self, planned: PlannedRun, certain: bool) -> Mapping[str, float] | None:
        """Add a planned run, and return its metrics if it is certain and has ended."""
        self.planned_runs.setdefault(planned, certain)
        metrics = self._metrics_of(planned) if certain else None
        self._certain &= metrics is not None
        self._failed[self._rows[planned.candidate]] |= metrics == {}
        return metrics

    @staticmethod
    def _filled(
        metrics: Mapping[str, float] | None, rule: SelectionRule, like: np.ndarray
    ) -> np.ndarray:
        """Return the metrics as a row of means. Until they are known, return a guess: `like`."""
        if metrics:
            return np.array([metrics[name] for name in rule.metrics])
        return np.nan_to_num(like, nan=_GUESS)
