"""The rule of choice: of the protocols that meet the constraints, the one of least regret.

Its methods take `means` of shape (..., protocols, metrics), so that the same rule is applied to
what was measured and to any number of draws of what might be true.
"""

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from evaluation.analysis.aims import DEFAULT_MARGIN, Aims
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.pareto import ranks
from evaluation.metrics import DEFAULT_OBJECTIVES, METRICS

NOBODY = -1
_DIGITS = 12  # Figures are rounded, so that the order of a sum splits no tie.


class Contest:
    """The protocols of some evidence, compared by some aims. `metrics` start with the objectives.

    A protocol is `sound` if it can be compared at all, and else its entry in `notes` says why.
    """

    def __init__(self, evidence: Evidence, aims: Aims) -> None:
        self.evidence, self.rules = evidence, aims.rules
        for name in aims.named if evidence.metrics else ():
            if name not in evidence.metrics:
                raise InputError(f"no run has {name}. These do: {', '.join(evidence.metrics)}.")
        wanted = DEFAULT_OBJECTIVES if aims.objectives is None else aims.objectives
        self.objectives = [name for name in wanted if name in evidence.metrics]
        named = dict.fromkeys([*self.objectives, *aims.named])
        self.metrics = [name for name in named if name in evidence.metrics]
        self.signs = np.array([METRICS[name].sign for name in self.objectives])
        self.margins = np.array([self._margin(aims, name) for name in self.objectives])
        self.means = evidence.means[self.metrics].to_numpy()
        self.notes = self._notes()
        self.sound = self.notes == ""
        # Exact ties go to the shorter name, which is the simpler protocol.
        names = [(len(str(name)), str(name)) for name in evidence.protocols]
        self.precedence = np.array(sorted(range(len(names)), key=names.__getitem__), int)

    def _margin(self, aims: Aims, metric: str) -> float:
        top = self.evidence.tops[metric]
        margin = aims.margins.get(metric, DEFAULT_MARGIN * top)
        if margin >= top:
            raise InputError(
                f"a margin of {margin:g} is all of the range of {metric}, which ends at {top:g}. "
                f"For one point in a hundred, write {top / 100:g}."
            )
        return margin

    def _notes(self) -> np.ndarray:
        evidence, results = self.evidence, self.evidence.results
        diverged, failed = (
            set(results.protocol[results.status == status]) for status in ("diverged", "failed")
        )

        def note(protocol: str, seeds: int, means: np.ndarray) -> str:
            if protocol in diverged:
                return "diverged"
            if not (self.objectives and seeds):
                return "failed" if protocol in failed else "no results"
            absent = [m for m, mean in zip(self.metrics, means, strict=True) if np.isnan(mean)]
            return f"lacks {', '.join(absent)}" if absent else ""

        return np.array(list(map(note, evidence.protocols, evidence.n_seeds, self.means)), object)

    def allowed(self, means: np.ndarray) -> np.ndarray:
        """Which protocols are sound and meet every rule."""
        allowed = np.broadcast_to(self.sound, means.shape[:-1]).copy()
        for rule in self.rules if self.sound.any() else ():
            allowed &= rule.met_by(means[..., self.metrics.index(rule.metric)].round(_DIGITS))
        return allowed

    def gains(self, means: np.ndarray) -> np.ndarray:
        """The objectives, with higher better."""
        return (means[..., : len(self.signs)] * self.signs).round(_DIGITS)

    def regrets(self, means: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The gaps to the best of those `allowed`, in margins. They are infinite for the rest."""
        gains = self.gains(means)
        np.copyto(gains, -np.inf, where=~allowed[..., None])
        best = gains.max(axis=-2, keepdims=True, initial=np.finfo(float).min)
        return (best - gains).round(_DIGITS) / self.margins

    def choose(self, means: np.ndarray) -> np.ndarray:
        """The row with the least worst regret, and then the least sum of them; or NOBODY."""
        allowed = self.allowed(means)
        if not allowed.any():
            return np.full(means.shape[:-2], NOBODY)
        regrets = self.regrets(means, allowed)
        worst = regrets.max(axis=-1)
        sums = np.where(worst == worst.min(axis=-1, keepdims=True), regrets.sum(axis=-1), np.inf)
        first = self.precedence[sums[..., self.precedence].argmin(axis=-1)]
        return np.where(allowed.any(axis=-1), first, NOBODY)

    def ranks(self) -> np.ndarray:
        """Pareto ranks, with 0 for the protocols that are left out."""
        found, allowed = np.zeros(len(self.means), int), self.allowed(self.means)
        found[allowed] = ranks(self.gains(self.means[allowed]))
        return found


def summarise(results: pd.DataFrame, aims: Aims) -> pd.DataFrame:
    """Each protocol's means and standard deviations, and whether it is on the front."""
    evidence = Evidence(results)
    summary = evidence.means.add_suffix("_mean").join(evidence.stds.add_suffix("_std"))
    on_front = Contest(evidence, aims).ranks() == 1
    return summary.assign(n_seeds=evidence.n_seeds, pareto=on_front).reset_index()
