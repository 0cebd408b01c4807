"""The verdicts in words, with every gap in its metric's own terms."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

from adaptation.errors import counted, some
from evaluation.analysis.aims import Rule
from evaluation.analysis.caveats import latency_devices
from evaluation.analysis.contest import Contest
from evaluation.analysis.criteria import NOBODY
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.verdicts import BOTH, IMAGES, TIED, UNDECIDED, WORSE, Verdicts
from evaluation.metrics import METRICS
from evaluation.wording import cost, duration, joined, share


class Advice:
    """Each method gives a sentence or two, or "" if it has nothing to say."""

    def __init__(self, verdicts: Verdicts) -> None:
        self.verdicts, self.contest = verdicts, verdicts.contest
        self.evidence, self.winner = self.contest.evidence, verdicts.winner
        self.names, self.noun = self.evidence.names.map(str), self.evidence.entrants.noun

    def text(self) -> str:
        if self.winner == NOBODY:
            parts = [self._nobody(), *map(self._near_misses, self.contest.rules)]
        else:
            parts = [self._choice(), self._earliness(), self._times(), self._sacrifices()]
            parts += [
                self._chance(),
                self._rivals(),
                self._previewed(),
                self._scarcest_images(),
                self._scope(),
            ]
            for rule in self.contest.rules:
                parts += [self._narrow_pass(rule), self._near_misses(rule)]
        return " ".join(filter(None, [*parts, self._race()]))

    def _figure(self, metric: str, value: float) -> str:
        """To a thousandth of the range, or finer if that would show nothing."""
        if METRICS[metric].cost:
            return cost(metric, value)
        digits = 3 if self.evidence.tops[metric] == 1 else 1
        if value > 0:
            digits = max(digits, -math.floor(math.log10(value)))
        return f"{value:.{digits}f}"

    def _gap(self, metric: str, gap: float) -> str:
        if METRICS[metric].cost:
            return f"a factor of {math.exp(gap):.3g} in {METRICS[metric].title}"
        unit = "" if self.evidence.tops[metric] == 1 else " points"
        link = "of" if METRICS[metric].sign > 0 else "in"  # To give up some of an error is a gain.
        return f"{self._figure(metric, gap)}{unit} {link} {METRICS[metric].title}"

    def _nobody(self) -> str:
        if self.evidence.metrics and not self.contest.objectives:
            return f"There is no objective. Name one of {', '.join(self.evidence.metrics)}."
        if not self.contest.sound.any():
            return f"No {self.noun} has complete results to compare."
        return f"No {self.noun} meets {joined(list(map(str, self.contest.rules)))}."

    def _choice(self) -> str:
        name, count = self.names[self.winner], self.verdicts.qualified.sum()
        rules = joined(list(map(str, self.contest.rules)))
        if count == 1:
            feat = (
                f"meets {rules}"
                if rules
                else f"has {'any' if self.contest.early else 'complete'} results"
            )
            return f"Use {name}, the only {self.noun} that {feat}."
        field = counted(count, self.noun) + (f" with {rules}" if rules else "")
        return f"Use {name}: of {field}, {self._merit()}."

    def _merit(self) -> str:
        contest, objectives = self.contest, self.contest.objectives
        if len(objectives) == 1:
            best = self._figure(objectives[0], contest.means[self.winner, 0])
            feat = "lowest" if contest.costs[0] else "best"
            return f"it has the {feat} {METRICS[objectives[0]].title} ({best})"
        if not self.verdicts.regrets[self.winner].any():
            return "it has the best figure on every objective"
        merit = "its largest gap to the best on any objective is the smallest"
        shares = contest.margins / [self.evidence.tops[name] for name in objectives]
        alike = np.allclose(shares, shares[0]) and not contest.costs.any()
        return merit if alike else f"{merit}, counted in margins"

    def _earliness(self) -> str:
        return "So far, this rests on the clean images alone." if self.contest.early else ""

    def _times(self) -> str:
        """Latency is told only if it sets entrants apart, or is an aim."""
        evidence, feats = self.evidence, []
        runs = evidence.results[evidence.results.entrant == evidence.names[self.winner]]
        seconds, latency = runs.reindex(columns=["train_seconds", "latency_ms"]).mean()
        if pd.notna(seconds):
            feats.append(f"trains in {duration(seconds)}")
        if pd.notna(latency) and (
            evidence.entrants.several or "latency_ms" in self.contest.metrics
        ):
            feats.append(f"takes {cost('latency_ms', latency)} for an image")
        return f"It {joined(feats, ', and ')}." if feats else ""

    def _sacrifices(self) -> str:
        """The gaps that reach their margins, the largest first; or else the largest alone."""
        verdicts, own = self.verdicts, self.verdicts.regrets[self.winner]
        if not own.any():
            return ""
        gaps_to = defaultdict(list)
        for column in np.argsort(-own, kind="stable")[: max(1, (own >= 1).sum())]:
            leader = verdicts.order[verdicts.regrets[verdicts.order, column].argmin()]
            metric, margin = self.contest.objectives[column], self.contest.steps[column]
            doubt = " (within noise)" if verdicts.leads.high[leader, column] >= 0 else ""
            gaps_to[self.names[leader]].append(self._gap(metric, own[column] * margin) + doubt)
        losses = [f"{joined(gaps)} to {leader}" for leader, gaps in gaps_to.items()]
        return f"It gives up {'' if own.max() >= 1 else 'at most '}{joined(losses, ', and ')}."

    def _chance(self) -> str:
        chances, order = self.verdicts.odds.best, self.verdicts.order
        if np.isnan(chances[self.winner]) or self.contest.sound.sum() == 1:
            return ""
        own, likeliest = share(chances[self.winner]), order[chances[order].argmax()]
        other = f", against {share(chances[likeliest])} for {self.names[likeliest]}"
        higher = share(chances[likeliest]) != own
        return f"The chance that it is the best choice is {own}{other if higher else ''}."

    def _rivals(self) -> str:
        verdicts, undecided = self.verdicts, self.verdicts.rows(UNDECIDED)
        remedies = verdicts.remedies[undecided]
        groups = {"Tied, with every gap shown to be within its margin": verdicts.rows(TIED)}
        for remedy in dict.fromkeys(remedies):
            groups[f"Undecided ({remedy} could settle it)"] = undecided[remedies == remedy]
        groups["Measurably worse"] = verdicts.rows(WORSE)
        named = {title: self.names[rows].tolist() for title, rows in groups.items() if len(rows)}
        return " ".join(f"{title}: {some(names, 6)}." for title, names in named.items())

    def _previewed(self) -> str:
        """Those that were only scored in part, each with its largest gap to the winner."""
        contest, runs = self.contest, self.evidence.results
        rows = np.flatnonzero(self.evidence.names.isin(runs.entrant[runs.partial]) & ~contest.sound)
        if not len(rows):
            return ""
        gains = contest.gains(contest.means)
        gaps = np.nan_to_num(gains[self.winner] - gains[rows])
        behind, named = gaps / contest.steps, []
        for index in np.argsort(behind.max(axis=1), kind="stable"):
            column = behind[index].argmax()
            gap = self._gap(contest.objectives[column], gaps[index, column])
            trails = f" (behind by {gap})" if behind[index, column] >= 1 else ""
            named.append(self.names[rows[index]] + trails)
        return f"Scored on the clean images only: {some(named, 3)}."

    def _scope(self) -> str:
        """What the verdicts leave out, if a kind of noise could not be measured."""
        rivals = self.verdicts.qualified & ~self.evidence.having("skipped")
        rivals[self.winner] = False
        bases = set(self.verdicts.leads.basis[rivals][:, ~self.contest.costs].flat)
        if bases == {"none"}:
            return f"With one figure for each {self.noun}, nothing says how much of a gap is noise."
        if "images only" in bases:
            return "With one seed, this holds for these trained models, and no tie can be shown."
        return "Only the seeds' noise is counted." if bases == {"seeds only"} else ""

    def _race(self) -> str:
        runs = self.evidence.results
        if not (skipped := (runs.status == "skipped").sum()):
            return ""
        return f"The race skipped {skipped} of {len(runs)} runs, so the front is only partly known."

    def _scarcest_images(self) -> str:
        """Where more images would help most, if they would and there is a choice."""
        verdicts, objectives = self.verdicts, self.contest.objectives
        rows = (verdicts.verdict == UNDECIDED) & np.isin(verdicts.remedies, (IMAGES, BOTH))
        if len(objectives) == 1 or not rows.any():
            return ""
        metric = objectives[np.nansum(verdicts.leads.images[rows] ** 2, axis=0).argmax()]
        return f"More images would help most for {METRICS[metric].title}."

    def _within_noise(self, rule: Rule) -> np.ndarray:
        """The entrants whose intervals lie on both sides of the rule's bound."""
        intervals = self.evidence[rule.metric].intervals()
        return rule.met_by(intervals.low) != rule.met_by(intervals.high)

    def _narrow_pass(self, rule: Rule) -> str:
        if not self._within_noise(rule)[self.winner]:
            return ""
        ends = self.evidence[rule.metric].intervals()[:3]
        mean, low, high = (self._figure(rule.metric, each[self.winner]) for each in ends)
        name = self.names[self.winner]
        return f"{name} meets {rule} only within noise: {mean}, from {low} to {high} at 95%."

    def _near_misses(self, rule: Rule) -> str:
        if not self.contest.sound.any():
            return ""
        fails = ~rule.met_by(self.evidence[rule.metric].means) & ~self.verdicts.qualified
        near = (self.contest.sound & fails & self._within_noise(rule))[self.verdicts.order]
        names = list(self.names[self.verdicts.order[near]])
        return f"Missing {rule} only within noise: {some(names)}." if names else ""


def margins_in_words(contest: Contest) -> str:
    own = zip(contest.margins, contest.costs, strict=True)
    margins = [f"{100 * margin:g}%" if is_cost else f"{margin:g}" for margin, is_cost in own]
    if len(set(margins)) == 1:
        return f"The margin, the smallest gap that matters, is {margins[0]}."
    pairs = zip(contest.objectives, margins, strict=True)
    each = joined([f"{margin} for {METRICS[name].title}" for name, margin in pairs])
    return f"The margins, the smallest gaps that matter, are {each}."


def latency_in_words(evidence: Evidence) -> str:
    """What the latencies are of, if the runs say."""
    devices = latency_devices(evidence)
    return f"Latency is for one image, on {joined(devices)}." if devices else ""


def cross_fit_limit(evidence: Evidence) -> str:
    """What the cross-fitted figures leave out, if anything."""
    if not evidence.having("skipped").any():
        return ""
    return "The race saw all the images, and these figures do not allow for what it dropped."
