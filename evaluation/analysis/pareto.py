"""The Pareto front: the protocols that no other matches on every objective and beats on one."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from adaptation.errors import InputError, suggest
from adaptation.seeding import generator
from evaluation.analysis.intervals import Evidence
from evaluation.metrics import DEFAULT_OBJECTIVES, METRICS

DRAWS = 1000
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


class Rule(NamedTuple):
    metric: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (match := _RULE.fullmatch(text)):
            raise InputError(
                f"\"{text}\" is not a constraint. Write one like 'mca>=0.8', in quotes."
            )
        return cls(match[1], match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.bound:g}"


def dominated(gains: np.ndarray) -> np.ndarray:
    """For each row of gains (higher is better), whether another row dominates it."""
    others, own = gains[None, :], gains[:, None]
    beaten = np.all(others >= own, axis=2) & np.any(others > own, axis=2)
    return np.count_nonzero(beaten, axis=1) > 0


class Contest:
    """The protocols of some evidence, compared on objectives under constraints."""

    def __init__(
        self, evidence: Evidence, objectives: Sequence[str] | None, require: Sequence[str] = ()
    ) -> None:
        # A lone name or rule is a sequence too, but of letters.
        objectives = [objectives] if isinstance(objectives, str) else objectives
        require = [require] if isinstance(require, str) else require
        self.evidence, self.rules = evidence, [Rule.parse(text) for text in require]
        if objectives is None:
            objectives = [name for name in DEFAULT_OBJECTIVES if name in evidence.metrics]
        self.objectives = list(dict.fromkeys(objectives))
        self.metrics = list(dict.fromkeys([*objectives, *(rule.metric for rule in self.rules)]))
        for name in self.metrics:
            if name not in METRICS:
                raise InputError(f'"{name}" is not a metric. {suggest(name, METRICS)}')
            if name not in evidence.metrics:
                raise InputError(f"no run has {name}. These do: {', '.join(evidence.metrics)}.")
        self.means = evidence.means[self.metrics].to_numpy()
        self.notes = [self._bar(name) for name in evidence.protocols]
        self.sound = np.array([not note for note in self.notes], bool)

    def _bar(self, protocol: str) -> str:
        """Why a protocol cannot be compared, if it cannot."""
        evidence = self.evidence
        statuses = evidence.results.status[evidence.results.protocol == protocol]
        if (statuses == "diverged").any():
            return "diverged"
        if not (self.objectives and evidence.n_seeds[protocol]):
            return "failed" if (statuses == "failed").any() else "no results"
        absent = [name for name in self.metrics if np.isnan(evidence.means[name][protocol])]
        return f"lacks {', '.join(absent)}" if absent else ""

    def entrants(self, means: np.ndarray) -> np.ndarray:
        """The rows of `means` (protocols, metrics) that can be compared and meet every rule."""
        allowed = self.sound.copy()
        for metric, comparison, bound in self.rules:
            allowed &= _COMPARISONS[comparison](
                means[:, self.metrics.index(metric)].round(12), bound
            )
        return np.flatnonzero(allowed)

    def gains(self, means: np.ndarray) -> np.ndarray:
        """The objectives, with higher better. Rounded, so that the order of a sum splits no tie."""
        signs = [METRICS[name].sign for name in self.objectives]
        return (means[:, : len(signs)] * signs).round(12)

    def ranks(self) -> np.ndarray:
        """1 on the front, 2 on the front of the rest, and so on; 0 for those left out."""
        ranks, left = np.zeros(len(self.means), int), self.entrants(self.means)
        while len(left):
            beaten = dominated(self.gains(self.means[left]))
            ranks[left[~beaten]], left = ranks.max() + 1, left[beaten]
        return ranks

    def front_frequency(self) -> np.ndarray:
        """How often each protocol is on the front when images and seeds are drawn anew."""
        evidence, counts = self.evidence, np.zeros(len(self.means))
        if not (self.objectives and (evidence.unit_count or evidence.n_seeds.max() > 1)):
            return counts * np.nan
        rng, batch = generator("front"), 100
        for _ in range(DRAWS // batch):
            multipliers = rng.standard_normal((batch, evidence.unit_count))
            noise = evidence.image_noise(self.metrics, multipliers)
            for means in self.means + noise + evidence.seed_noise(self.metrics, batch, rng):
                rows = self.entrants(means)
                counts[rows[~dominated(self.gains(means[rows]))]] += 1
        return counts / DRAWS

    def table(self) -> pd.DataFrame:
        ranks = self.ranks()
        notes = [
            note or ("" if rank else "breaks a constraint")
            for note, rank in zip(self.notes, ranks, strict=True)
        ]
        table = self.evidence.means[self.metrics].assign(
            n_seeds=self.evidence.n_seeds,
            pareto=ranks == 1,
            rank=pd.array([rank or None for rank in ranks], dtype="Int64"),
            front_frequency=self.front_frequency(),
            note=notes,
        )
        return table.reset_index()


def pareto_front(
    results: pd.DataFrame,
    contributions: pd.DataFrame | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each protocol: its means, `pareto`, `rank`, `front_frequency` and a `note`.

    `require` holds constraints such as "mca>=0.8". The note says why a protocol has no rank.
    """
    return Contest(Evidence(results, contributions), objectives, require).table()


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Each protocol's means and standard deviations, and whether it is on the default front."""
    evidence = Evidence(results)
    summary = evidence.means.add_suffix("_mean").join(evidence.stds.add_suffix("_std"))
    on_front = Contest(evidence, None).ranks() == 1
    return summary.assign(n_seeds=evidence.n_seeds, pareto=on_front).reset_index()
