"""The programme: which runs go how far, and in what order. It is a pure function of their figures.

Every backbone's probe is first scored on the clean images, as that tells the most for the least
work. The whole grid follows seed by seed, with the most promising backbone first.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from adaptation.methods.protocols import Protocol
from evaluation.analysis.aims import Aims
from evaluation.analysis.contenders import Contenders
from evaluation.analysis.criteria import Criteria
from evaluation.analysis.entrants import entrant_name

PROBE = Protocol.parse("LP")
_GUESS = 0.5  # For any figure, before there is one to go by.


class Entrant(NamedTuple):
    backbone: str
    protocol: Protocol


class Heat(NamedTuple):
    """An entrant's run with the seed at `turn`: `whole`, or scored on the clean images only."""

    entrant: Entrant
    turn: int
    whole: bool


class Lineup(NamedTuple):
    """The `protocols` are in the order to try them, and `metrics` are those that runs have."""

    backbones: Sequence[str]
    protocols: Sequence[Protocol]
    seeds: int
    aims: Aims
    metrics: Sequence[str]


# A heat's figures: None until it has ended, and none if it failed or diverged.
Look = Callable[[Heat], Mapping[str, float] | None]


class Programme:
    """`heats` has what to run, in order, and whether each is certain or only a guess.

    The first `urgent` of them give the first answer. `dropped` says why an entrant gets no more.
    """

    def __init__(self, lineup: Lineup, look: Look) -> None:
        self.lineup, self._look = lineup, look
        self.heats: dict[Heat, bool] = {}
        self.dropped: dict[Entrant, str] = {}
        self.urgent = 1
        self._sure = True  # Whether every figure that was wanted so far has come in.

        protocols = dict.fromkeys([PROBE, *lineup.protocols])
        self._entrants = [Entrant(*pair) for pair in product(lineup.backbones, protocols)]
        self._rows = {entrant: row for row, entrant in enumerate(self._entrants)}
        several = len(lineup.backbones) > 1
        self._names = [entrant_name(str(p), backbone, several) for backbone, p in self._entrants]
        self._tops = dict.fromkeys(lineup.metrics, 1.0)
        self._early = Criteria(lineup.aims.early(), self._tops, self._names)
        self._clean = np.full((len(self._entrants), len(self._early.metrics)), np.nan)
        self._lost = np.zeros(len(self._entrants), bool)
        self._plan()

    def _plan(self) -> None:
        lineup = self.lineup
        backbones = self._scout() if PROBE in lineup.protocols else lineup.backbones
        for turn in range(lineup.seeds):
            # Later seeds start with their longest runs, so that no slot idles at the end.
            protocols = lineup.protocols[:: -1 if turn else 1]
            for entrant in starmap(Entrant, product(backbones, protocols)):
                # A probe's score reuses the passes of its preview, and so waits for those.
                previewed = Heat(entrant, turn, whole=False) in self.heats
                self.heats[Heat(entrant, turn, whole=True)] = self._sure or not previewed

    def _scout(self) -> list[str]:
        """Probe every backbone. Returns them with the most promising first."""
        rows = [self._rows[Entrant(backbone, PROBE)] for backbone in self.lineup.backbones]
        for row in rows:
            self._preview(row, sure=True)
        self.urgent = len(rows)
        ranked = []
        if (judged := self._among(rows)).any():
            order = Contenders(self._early, self._clean, judged).order()
            ranked = [self._entrants[row].backbone for row in order if judged[row]]
        return list(dict.fromkeys([*ranked, *self.lineup.backbones]))

    def _among(self, rows: Sequence[int]) -> np.ndarray:
        """A mask of those that are not lost."""
        mask = np.zeros(len(self._entrants), bool)
        mask[list(rows)] = True
        return mask & ~self._lost

    def _preview(self, row: int, sure: bool) -> bool:
        """Score an entrant's first seed on the clean images. Returns whether that has ended."""
        figures = self._enter(Heat(self._entrants[row], 0, whole=False), sure)
        probe = self._clean[self._rows[Entrant(self._entrants[row].backbone, PROBE)]]
        self._clean[row] = self._filled(figures, self._early, like=probe)
        return figures is not None

    def _enter(self, heat: Heat, sure: bool) -> Mapping[str, float] | None:
        """Put a heat on the programme, and take its figures if it is certain and has ended."""
        self.heats.setdefault(heat, sure)
        figures = self._look(heat) if sure else None
        self._sure &= figures is not None
        self._lost[self._rows[heat.entrant]] |= figures == {}
        return figures

    @staticmethod
    def _filled(
        figures: Mapping[str, float] | None, criteria: Criteria, like: np.ndarray
    ) -> np.ndarray:
        """As a row of means. Figures that are not in yet are guessed to be `like` others."""
        if figures:
            return np.array([figures[name] for name in criteria.metrics])
        return np.nan_to_num(like, nan=_GUESS)
