"""The recommendation: the protocol whose worst objective is least far from the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from adaptation.errors import some
from adaptation.seeding import generator
from evaluation.analysis.intervals import Evidence, Interval
from evaluation.analysis.pareto import Contest, dominated
from evaluation.metrics import METRICS
from evaluation.wording import duration

_HALVINGS = 200


@dataclass(frozen=True)
class Recommendation:
    """`protocol` is None if none qualifies; `text` then says why.

    `tied` are the protocols that differ from it measurably on no objective. `cross_fitted` holds
    what the rule's choice scores on images that had no part in choosing it.
    """

    protocol: str | None
    text: str
    tied: list[str] = field(default_factory=list)
    cross_fitted: dict[str, float] = field(default_factory=dict)


def regrets(gains: np.ndarray) -> np.ndarray:
    """Gaps to the best, as shares of each objective's range. Where all tie, they are zero."""
    ranges = np.ptp(gains, axis=0)
    return (gains.max(axis=0) - gains) / np.where(ranges > 0, ranges, 1)


def _winner(contest: Contest, means: np.ndarray) -> int | None:
    rows = contest.entrants(means)
    if not len(rows):
        return None
    gains = contest.gains(means[rows])
    lost = regrets(gains)
    return int(rows[np.lexsort([lost.sum(axis=1), lost.max(axis=1), dominated(gains)])[0]])


def standings(contest: Contest) -> pd.DataFrame:
    """The contest's table by rank, and within a rank by worst-case regret."""
    worst, rows = np.full(len(contest.means), np.inf), contest.entrants(contest.means)
    if len(rows):
        worst[rows] = regrets(contest.gains(contest.means[rows])).max(axis=1)
    table = contest.table().assign(worst=worst)
    return table.sort_values(["rank", "worst"], kind="stable").drop(columns="worst")


def _cross_fit(contest: Contest) -> dict[str, float]:
    """Choose on a random half of the units and score on the other half, many times over."""
    evidence = contest.evidence
    if not evidence.unit_count:
        return {}
    # Contributions sum to zero, so one half's shift of a mean is minus the other half's.
    halves = generator("halves").choice([-1.0, 1.0], (_HALVINGS, evidence.unit_count))
    shifts = evidence.image_noise(contest.metrics, halves)
    scores = [
        (contest.means - shift)[chosen]
        for shift in (*shifts, *-shifts)
        if (chosen := _winner(contest, contest.means + shift)) is not None
    ]
    return dict(zip(contest.metrics, np.mean(scores, 0).tolist(), strict=True)) if scores else {}


def _measurable(difference: Interval) -> bool:
    return round(difference.mean, 12) != 0 and not difference.low <= 0 <= difference.high


def decide(contest: Contest) -> Recommendation:
    evidence, objectives = contest.evidence, contest.objectives
    rules = " and ".join(map(str, contest.rules))
    if (row := _winner(contest, contest.means)) is None:
        reason = f"meets {rules}" if contest.sound.any() else "has complete results to compare"
        return Recommendation(None, f"No protocol {reason}.")
    winner, rows = evidence.protocols[row], contest.entrants(contest.means)
    names, gains = list(evidence.protocols[rows]), contest.gains(contest.means[rows])

    def differs(metric: str, other: str) -> bool:
        return _measurable(evidence.interval(metric, winner, other))

    tied = [n for n in names if n != winner and not any(differs(m, n) for m in objectives)]
    gaps = gains.max(axis=0) - gains[names.index(winner)]
    losses = [
        f"{gap:.3f} of {METRICS[metric].title} to {names[best]}"
        for metric, best, gap in zip(objectives, gains.argmax(axis=0), gaps, strict=True)
        if differs(metric, names[best])
    ]
    cost = _training_cost(evidence.results, winner)
    if len(names) == 1:
        text = (
            f"Use {winner}, the only protocol that {f'meets {rules}' if rules else 'has results'}"
        )
        return Recommendation(winner, f"{text}{cost}.", [], _cross_fit(contest))
    worst = regrets(gains)[names.index(winner)].max()
    text = (
        f"Use {winner}: of {len(names)} protocols{f' with {rules}' if rules else ''} it has the "
        f"smallest worst-case regret ({worst:.0%} of an objective's range){cost}. "
        f"It gives up {', '.join(losses) or 'nothing measurable'}; "
        + (f"within noise it ties with {some(tied)}." if tied else "no other ties with it.")
    )
    return Recommendation(winner, text, tied, _cross_fit(contest))


def _training_cost(results: pd.DataFrame, protocol: str) -> str:
    if "train_seconds" not in results:
        return ""
    seconds = results.train_seconds[results.protocol == protocol].mean()
    return "" if pd.isna(seconds) else f", and it trains in {duration(seconds)}"


def recommend(
    results: pd.DataFrame,
    contributions: pd.DataFrame | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Sequence[str] = (),
) -> Recommendation:
    """The protocol with the smallest worst-case regret among those that meet the constraints."""
    return decide(Contest(Evidence(results, contributions), objectives, require))
