"""The recommendation: the entrant to use, the verdicts on its rivals, and what to beware of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from evaluation.analysis.advice import Advice
from evaluation.analysis.aims import Aims
from evaluation.analysis.caveats import caveats
from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.contest import Contest
from evaluation.analysis.criteria import NOBODY
from evaluation.analysis.draws import cross_fit
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.false_alarms import false_alarms
from evaluation.analysis.verdicts import TIED, UNDECIDED, WORSE, Verdicts


@dataclass(frozen=True)
class Recommendation:
    """The `backbone` and `protocol` to use. They are None if none qualifies; `text` then says why.

    Every other entrant that meets the constraints is in one of three lists, the nearest first:
    `tied` (every gap is shown to be within its margin), `worse` (the winner leads measurably) and
    `undecided`. With several backbones, they are named like "LP+FT on resnet18".
    `chance` is that of the winner being the best choice, if any noise is known.
    `cross_fitted` holds what the rule's choice scores on images that had no part in choosing it.
    """

    protocol: str | None
    text: str
    tied: list[str] = field(default_factory=list)
    cross_fitted: dict[str, float] = field(default_factory=dict)
    undecided: list[str] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    chance: float | None = None
    backbone: str | None = None


class Judgement:
    """Some evidence, judged by some aims.

    With `recalls`, it also looks at each class, and with `flagged_shares` at each OOD set.
    """

    def __init__(
        self,
        evidence: Evidence,
        aims: Aims,
        recalls: ClassRecalls | None = None,
        flagged: pd.DataFrame | None = None,
    ) -> None:
        self.evidence, self._recalls = evidence, recalls
        self._flagged = pd.DataFrame() if flagged is None else flagged
        self.contest = Contest.so_far(evidence, aims)
        if evidence.metrics and (absent := self.contest.unmeasured):
            raise InputError(f"no run has {absent[0]}. These do: {', '.join(evidence.metrics)}.")
        self.verdicts = Verdicts(self.contest)
        row = self.verdicts.winner
        self.winner: str | None = None if row == NOBODY else evidence.names[row]
        self.neglect = (
            recalls.neglected(evidence.entrants, row) if recalls and self.winner else None
        )

    @cached_property
    def recommendation(self) -> Recommendation:
        """Its text ends with the warning of `neglect`, which must not be parted from the advice."""
        verdicts, text = self.verdicts, Advice(self.verdicts).text()
        if self.winner is None:
            return Recommendation(None, text)
        own = self.evidence.entrants.table.iloc[verdicts.winner]
        names, chance = self.evidence.names, verdicts.odds.best[verdicts.winner]
        return Recommendation(
            protocol=own.protocol,
            text=f"{text} Warning: {self.neglect}" if self.neglect else text,
            tied=list(names[verdicts.rows(TIED)]),
            cross_fitted=cross_fit(self.contest),
            undecided=list(names[verdicts.rows(UNDECIDED)]),
            worse=list(names[verdicts.rows(WORSE)]),
            chance=None if np.isnan(chance) else float(chance),
            backbone=own.dropna().get("backbone"),
        )

    @property
    def caveats(self) -> list[str]:
        scarce = self._recalls.scarce() if self._recalls else []
        alarms = false_alarms(self.evidence, self._flagged, self.winner)
        return [*caveats(self.evidence), *scarce, *alarms]


def recommend(
    results: pd.DataFrame,
    contributions: pd.DataFrame | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Sequence[str] = (),
    margins: Mapping[str, float] | None = None,
) -> Recommendation:
    """The entrant with the smallest worst-case regret among those that meet the constraints.

    Args:
        results: A row for each run, with `protocol`, the metrics and, if it has one, `backbone`.
        contributions: That table of the same sweep. Without it, only seed noise is counted.
        objectives: The metrics to weigh. Default: those of the paper's five that the runs have.
        require: Constraints, such as "mca>=0.8".
        margins: By metric, the smallest gap that matters. Default: 0.01, and 25% of a cost.
    """
    aims = Aims().overridden(objectives, require, margins)
    return Judgement(Evidence(results, contributions), aims).recommendation


def pareto_front(
    results: pd.DataFrame,
    contributions: pd.DataFrame | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Sequence[str] = (),
    margins: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """A row for each entrant: its means, `pareto`, `rank`, `front_frequency`, `verdict`, the
    `chance` that it is the best choice, and a `note` that says why it has no rank.

    The arguments are `recommend`'s.
    """
    aims = Aims().overridden(objectives, require, margins)
    return Judgement(Evidence(results, contributions), aims).verdicts.table()
