"""The reasons for the choice, with each gap given in its metric's own units."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

from adaptation.errors import first_few, plural
from evaluation.analysis.caveats import latency_devices
from evaluation.analysis.comparison import Comparison
from evaluation.analysis.preferences import Constraint
from evaluation.analysis.selection import NO_WINNER
from evaluation.analysis.statistics import RunStats
from evaluation.analysis.verdicts import BOTH, IMAGES, TIED, UNDECIDED, WORSE, Verdicts
from evaluation.formatting import format_cost, format_duration, joined
from evaluation.metrics.definitions import METRICS


class RecommendationText:
    """Writes the reasons for the choice. Most methods return a sentence or two, or none."""

    def __init__(self, verdicts: Verdicts) -> None:
        self.verdicts, self.comparison = verdicts, verdicts.comparison
        self.stats, self.winner = self.comparison.stats, verdicts.winner
        self.names, self.noun = self.stats.names.map(str), self.stats.candidates.noun

    def text(self) -> str:
        if self.winner == NO_WINNER:
            parts = [self._no_winner(), *map(self._narrow_failures, self.comparison.constraints)]
        else:
            parts = [self._choice(), self._clean_only_note(), self._times(), self._trade_offs()]
            parts += [
                self._unproven_leads(),
                self._rivals(),
                self._partly_evaluated(),
                self._scarcest_images(),
                self._scope(),
            ]
            for constraint in self.comparison.constraints:
                parts += [self._narrow_pass(constraint), self._narrow_failures(constraint)]
        return " ".join(filter(None, [*parts, self._race()]))

    def _format(self, metric: str, value: float) -> str:
        """Format a value to a thousandth of its range, or finer if that would show zero."""
        if METRICS[metric].cost:
            return format_cost(metric, value)
        digits = 3 if self.stats.maxima[metric] == 1 else 1
        if value > 0:
            digits = max(digits, -math.floor(math.log10(value)))
        return f"{value:.{digits}f}"

    def _gap(self, metric: str, gap: float) -> str:
        if METRICS[metric].cost:
            return f"a factor of {math.exp(gap):.3g} in {METRICS[metric].title}"
        unit = "" if self.stats.maxima[metric] == 1 else " points"
        # "Gives up 0.1 of error" would read as a gain.
        link = "of" if METRICS[metric].sign > 0 else "in"
        return f"{self._format(metric, gap)}{unit} {link} {METRICS[metric].title}"

    def _no_winner(self) -> str:
        if self.stats.metrics and not self.comparison.objectives:
            return f"There is no objective. Name one of {', '.join(self.stats.metrics)}."
        if not self.comparison.comparable.any():
            return f"No {self.noun} has complete results to compare."
        return f"No {self.noun} meets {joined(list(map(str, self.comparison.constraints)))}."

    def _choice(self) -> str:
        count = self.verdicts.qualified.sum()
        constraints = joined(list(map(str, self.comparison.constraints)))
        if count == 1:
            fact = (
                f"meets {constraints}"
                if constraints
                else f"has {'any' if self.comparison.clean_only else 'complete'} results"
            )
            return f"It is the only {self.noun} that {fact}."
        field = plural(count, self.noun) + (f" with {constraints}" if constraints else "")
        return f"Of {field}, {self._reason()}."

    def _reason(self) -> str:
        comparison, objectives = self.comparison, self.comparison.objectives
        if self._highest_scoring != self.winner:
            return "none is measurably better"
        if len(objectives) == 1:
            fact = "lowest" if comparison.costs[0] else "best"
            return f"it has the {fact} {METRICS[objectives[0]].title}"
        if not self.verdicts.regrets[self.winner].any():
            return "it has the best value on every objective"
        reason = "its largest gap to the best on any objective is the smallest"
        shares = comparison.margins / [self.stats.maxima[name] for name in objectives]
        alike = np.allclose(shares, shares[0]) and not comparison.costs.any()
        return reason if alike else f"{reason}, counted in margins"

    def _clean_only_note(self) -> str:
        return "So far, this rests on the clean images alone." if self.comparison.clean_only else ""

    def _times(self) -> str:
        """State the winner's training time, and its latency if that matters to the comparison."""
        stats, facts = self.stats, []
        runs = stats.results[stats.results.candidate == stats.names[self.winner]]
        seconds, latency = runs.reindex(columns=["train_seconds", "latency_ms"]).mean()
        if pd.notna(seconds):
            facts.append(f"trains in {format_duration(seconds)}")
        if pd.notna(latency) and (
            stats.candidates.several or "latency_ms" in self.comparison.metrics
        ):
            facts.append(f"takes {format_cost('latency_ms', latency)} for an image")
        return f"It {joined(facts, ', and ')}." if facts else ""

    def _trade_offs(self) -> str:
        """State where the winner trails the best: each gap of a margin or more, or the largest."""
        verdicts, own = self.verdicts, self.verdicts.regrets[self.winner]
        if not own.any():
            return ""
        gaps_to = defaultdict(list)
        for column in np.argsort(-own, kind="stable")[: max(1, (own >= 1).sum())]:
            leader = verdicts.order[verdicts.regrets[verdicts.order, column].argmin()]
            metric = self.comparison.objectives[column]
            margin = self.comparison.scaled_margins[column]
            remark = " (within noise)" if verdicts.leads.high[leader, column] >= 0 else ""
            gaps_to[self.names[leader]].append(self._gap(metric, own[column] * margin) + remark)
        losses = [f"{joined(gaps)} to {leader}" for leader, gaps in gaps_to.items()]
        return f"It gives up {'' if own.max() >= 1 else 'at most '}{joined(losses, ', and ')}."

    @property
    def _highest_scoring(self) -> int:
        """The candidate that would win if every lead counted."""
        return int(self.comparison.least_regret(self.comparison.means, self.verdicts.qualified))

    def _unproven_leads(self) -> str:
        rival = self._highest_scoring
        if not (drawback := self.comparison.drawback(rival)):
            return ""
        return (
            f"{self.names[rival]} scored as well or better, but not beyond the noise of the images "
            f"that it was scored on, and {drawback}."
        )

    def _rivals(self) -> str:
        verdicts, undecided = self.verdicts, self.verdicts.rows(UNDECIDED)
        remedies = verdicts.remedies[undecided]
        groups = {"Tied, with every gap shown to be within its margin": verdicts.rows(TIED)}
        for remedy in dict.fromkeys(remedies):
            groups[f"Undecided ({remedy} could settle it)"] = undecided[remedies == remedy]
        groups["Measurably worse"] = verdicts.rows(WORSE)
        named = {title: self.names[rows].tolist() for title, rows in groups.items() if len(rows)}
        return " ".join(f"{title}: {first_few(names, 6)}." for title, names in named.items())

    def _partly_evaluated(self) -> str:
        """Name the candidates with only clean-set metrics, and their largest gap to the winner."""
        comparison, runs = self.comparison, self.stats.results
        rows = np.flatnonzero(
            self.stats.names.isin(runs.candidate[runs.partial]) & ~comparison.comparable
        )
        if not len(rows):
            return ""
        utilities = comparison.utilities(comparison.means)
        gaps = np.nan_to_num(utilities[self.winner] - utilities[rows])
        behind, named = gaps / comparison.scaled_margins, []
        for index in np.argsort(behind.max(axis=1), kind="stable"):
            column = behind[index].argmax()
            gap = self._gap(comparison.objectives[column], gaps[index, column])
            trails = f" (behind by {gap})" if behind[index, column] >= 1 else ""
            named.append(self.names[rows[index]] + trails)
        return f"Evaluated on the clean images only: {first_few(named, 3)}."

    def _scope(self) -> str:
        """State which source of noise could not be measured, if there is one."""
        rivals = self.verdicts.qualified & ~self.stats.having("skipped")
        rivals[self.winner] = False
        bases = set(self.verdicts.leads.basis[rivals][:, ~self.comparison.costs].flat)
        if bases == {"none"}:
            return f"With one run for each {self.noun}, nothing says how much of a gap is noise."
        if "images only" in bases:
            return "With one seed, this holds for these trained models, and no tie can be shown."
        return "Only the seeds' noise is counted." if bases == {"seeds only"} else ""

    def _race(self) -> str:
        runs = self.stats.results
        if not (skipped := (runs.status == "skipped").sum()):
            return ""
        return f"The race skipped {skipped} of {len(runs)} runs, so the front is only partly known."

    def _scarcest_images(self) -> str:
        """Name the objective whose images most limit the undecided comparisons."""
        verdicts, objectives = self.verdicts, self.comparison.objectives
        rows = (verdicts.verdict == UNDECIDED) & np.isin(verdicts.remedies, (IMAGES, BOTH))
        if len(objectives) == 1 or not rows.any():
            return ""
        metric = objectives[np.nansum(verdicts.leads.images[rows] ** 2, axis=0).argmax()]
        return f"More images would help most for {METRICS[metric].title}."

    def _within_noise(self, constraint: Constraint) -> np.ndarray:
        """Return a mask of the candidates whose interval contains the constraint's bound."""
        intervals = self.stats[constraint.metric].intervals()
        return constraint.met_by(intervals.low) != constraint.met_by(intervals.high)

    def _narrow_pass(self, constraint: Constraint) -> str:
        if not self._within_noise(constraint)[self.winner]:
            return ""
        ends = self.stats[constraint.metric].intervals()[:3]
        mean, low, high = (self._format(constraint.metric, each[self.winner]) for each in ends)
        name = self.names[self.winner]
        return f"{name} meets {constraint} only within noise: {mean}, from {low} to {high} at 95%."

    def _narrow_failures(self, constraint: Constraint) -> str:
        if not self.comparison.comparable.any():
            return ""
        fails = ~constraint.met_by(self.stats[constraint.metric].means) & ~self.verdicts.qualified
        near = (self.comparison.comparable & fails & self._within_noise(constraint))[
            self.verdicts.order
        ]
        names = list(self.names[self.verdicts.order[near]])
        return f"Missing {constraint} only within noise: {first_few(names)}." if names else ""


def margins_in_words(comparison: Comparison) -> str:
    own = zip(comparison.margins, comparison.costs, strict=True)
    margins = [f"{100 * margin:g}%" if is_cost else f"{margin:g}" for margin, is_cost in own]
    if len(set(margins)) == 1:
        return f"The margin, the smallest gap that matters, is {margins[0]}."
    pairs = zip(comparison.objectives, margins, strict=True)
    each = joined([f"{margin} for {METRICS[name].title}" for name, margin in pairs])
    return f"The margins, the smallest gaps that matter, are {each}."


def latency_in_words(stats: RunStats) -> str:
    """Return a sentence on the device that latency was measured on, or "" if it is not known."""
    devices = latency_devices(stats)
    return f"Latency is for one image, on {joined(devices)}." if devices else ""


def cross_fit_limit(stats: RunStats) -> str:
    """Return the caveat on the cross-fitted metrics of a race, or "" if no run was skipped."""
    if not stats.having("skipped").any():
        return ""
    return "The race saw all the images, and these results do not allow for what it dropped."


def folds_in_words(stats: RunStats) -> str:
    """Return a sentence on the candidates that were scored on single folds, or "" if none was."""
    tried = stats.one_fold[stats.n_seeds > 0]
    if tried.all() or not tried.any():
        return ""
    return (
        "A plain probe is scored on every fold. Any other model is scored on one for each seed, "
        "and adjusted for how hard the best probe finds that fold."
    )
