"""The recommendation: the candidate to use, the verdicts on the others, and any warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from adaptation.errors import InputError
from adaptation.inference.metadata import ExpectedAccuracy
from evaluation.analysis.advice import RecommendationText
from evaluation.analysis.caveats import caveats
from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.comparison import Comparison
from evaluation.analysis.expectation import expectation_in_words, expected_accuracy, what_would_help
from evaluation.analysis.false_alarms import false_alarms
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.resampling import cross_fit
from evaluation.analysis.selection import NO_WINNER
from evaluation.analysis.statistics import RunStats
from evaluation.analysis.verdicts import TIED, UNDECIDED, WORSE, Verdicts


@dataclass(frozen=True)
class Recommendation:
    """The `backbone` and `protocol` to use, or None for both if no candidate qualifies.

    `text` gives the reasons. Every other candidate that meets the constraints is in one of three
    lists, the nearest first: `tied` (every gap is shown to be within its margin), `worse` (the
    winner leads measurably) and `undecided`. With several backbones, they are named like "LP+FT on
    resnet18".

    `estimate` is the accuracy to expect on new images. If its interval reaches down to its
    baseline, `text` says that the candidate is only the best of those tried, and not recommended.
    `cross_fitted` has the metrics of the same choice, made on half of the images and measured on
    the other half.
    """

    protocol: str | None
    text: str
    tied: list[str] = field(default_factory=list)
    cross_fitted: dict[str, float] = field(default_factory=dict)
    undecided: list[str] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    estimate: ExpectedAccuracy | None = None
    backbone: str | None = None


class Analysis:
    """All that is concluded from a table of runs: the comparison, the verdicts and the warnings.

    With `recalls` it also warns about single classes, and with `flagged` about single OOD sets.
    If the held-out images have too few groups, `withheld` says so, and no figure is to be shown.
    """

    def __init__(
        self,
        stats: RunStats,
        preferences: Preferences,
        recalls: ClassRecalls | None = None,
        flagged: pd.DataFrame | None = None,
    ) -> None:
        self.stats, self._recalls = stats, recalls
        self._flagged = pd.DataFrame() if flagged is None else flagged
        self.comparison = Comparison.so_far(stats, preferences)
        if stats.metrics and (absent := self.comparison.unmeasured):
            raise InputError(f"no run has {absent[0]}. These do: {', '.join(stats.metrics)}.")
        row = self.comparison.winner
        self.winner: str | None = None if row == NO_WINNER else stats.names[row]
        self.neglect = recalls.neglected(stats.candidates, row) if recalls and self.winner else None
        self.withheld = ""
        if recalls and "id_accuracy" in stats.metrics:
            self.withheld = recalls.too_little(len(stats["id_accuracy"].units))
        self.estimate = self.estimate_of(self.winner)

    def estimate_of(self, candidate: str | None) -> ExpectedAccuracy | None:
        """Return the accuracy to expect of a candidate, or None if that cannot be measured."""
        if self.withheld or candidate not in self.stats.names:
            return None
        sizes = self._recalls.class_sizes if self._recalls else ()
        return expected_accuracy(self.comparison, self.stats.names.get_loc(candidate), sizes)

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.comparison, not (self.estimate and self.estimate.may_be_guessing))

    @cached_property
    def sentences(self) -> list[str]:
        """The opening of the recommendation's text: the choice, and what to expect."""
        if self.winner is None or self.withheld:
            return []
        best = self.stats.candidates.in_words(self.comparison.winner)
        if self.estimate is None:
            return [f"Best model: {best}."]
        expect = expectation_in_words(self.estimate)
        if not self.estimate.may_be_guessing:
            return [f"Best model: {best}.", expect]
        advice = what_would_help(self.estimate, len(self.stats[self.estimate.metric].units))
        return [f"No model is shown to beat guessing. The best is {best}.", expect, advice]

    @property
    def headline(self) -> str:
        return " ".join(self.sentences)

    @cached_property
    def reasons(self) -> str:
        """The rest of that text, with any warning that the winner misses a class."""
        if self.winner and self.withheld:
            return (
                f"{self.withheld} {self.winner} can be exported, but nothing says how good it is."
            )
        text = RecommendationText(self.verdicts).text()
        return f"{text} Warning: {self.neglect}" if self.neglect else text

    @cached_property
    def recommendation(self) -> Recommendation:
        verdicts, names = self.verdicts, self.stats.names
        text = f"{self.headline} {self.reasons}".strip()
        if self.winner is None:
            return Recommendation(None, text)
        own = self.stats.candidates.table.iloc[verdicts.winner]
        if self.withheld:
            return Recommendation(own.protocol, text, backbone=own.dropna().get("backbone"))
        return Recommendation(
            protocol=own.protocol,
            text=text,
            tied=list(names[verdicts.rows(TIED)]),
            cross_fitted=cross_fit(self.comparison),
            undecided=list(names[verdicts.rows(UNDECIDED)]),
            worse=list(names[verdicts.rows(WORSE)]),
            estimate=self.estimate,
            backbone=own.dropna().get("backbone"),
        )

    @property
    def data_caveats(self) -> list[str]:
        """The warnings on classes too small to judge, and on shifted images that are flagged."""
        if self.withheld:
            return []
        scarce = self._recalls.scarce() if self._recalls else []
        return [*scarce, *false_alarms(self.stats, self._flagged, self.winner)]

    @property
    def caveats(self) -> list[str]:
        return [*caveats(self.stats), *self.data_caveats]


def recommend(
    results: pd.DataFrame,
    contributions: pd.DataFrame | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Sequence[str] = (),
    margins: Mapping[str, float] | None = None,
) -> Recommendation:
    """Return the candidate of least worst-case regret among those that meet the constraints.

    Args:
        results: A row for each run, with `protocol`, the metrics and, if it has one, `backbone`.
        contributions: That table of the same sweep. Without it, only seed noise is counted.
        objectives: The metrics to weigh. Default: accuracy, OOD and corruption accuracy,
            calibration and anomaly detection, as far as the runs have them.
        require: Constraints, such as "mca>=0.8".
        margins: By metric, the smallest gap that matters. Default: each metric's own.
    """
    preferences = Preferences().overridden(objectives, require, margins)
    return Analysis(RunStats(results, contributions), preferences).recommendation


def pareto_front(
    results: pd.DataFrame,
    contributions: pd.DataFrame | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Sequence[str] = (),
    margins: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return a row for each candidate, with its means and its place on the Pareto front.

    The further columns are `pareto`, `rank`, `front_frequency`, `verdict`, and a `note` that says
    why it has no rank. The arguments are `recommend`'s.
    """
    preferences = Preferences().overridden(objectives, require, margins)
    return Analysis(RunStats(results, contributions), preferences).verdicts.table()
