"""Replaying a contest on other figures: draws of what might be true, and halves of the images."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from adaptation.seeding import generator
from evaluation.analysis.contest import Contest
from evaluation.analysis.criteria import NOBODY
from evaluation.analysis.pareto import dominated
from evaluation.metrics import METRICS

_BATCH, _BATCHES = 50, 60
_CROWD = 100  # More entrants than this get a third of the draws.
_HALVING_BATCHES = 4


class Odds(NamedTuple):
    """For each entrant, the share of draws in which it is on the `front`, is the `best` by the
    rule, and has a worst regret that is `no_worse` than the winner's. NaN if no noise is known.
    """

    front: np.ndarray
    best: np.ndarray
    no_worse: np.ndarray


def odds(contest: Contest, winner: int) -> Odds:
    counts = front, best, no_worse = np.zeros((3, len(contest.means)))
    measures = [contest.evidence[name] for name in contest.metrics if not METRICS[name].cost]
    if not any(m.counts_images or np.isfinite(m.seed_errors).any() for m in measures):
        return Odds(*np.full_like(counts, np.nan))
    qualified = contest.allowed(contest.means)
    batches = _BATCHES if len(qualified) <= _CROWD else _BATCHES // 3
    for means in islice(_draws(contest), batches):
        coarse = contest.gains(means).astype(np.float32)  # Quicker, and far finer than the noise.
        for gains, allowed in zip(coarse, contest.allowed(means), strict=True):
            front[allowed] += ~dominated(gains[allowed])
        chosen = contest.choose(means)
        best += np.bincount(chosen[chosen != NOBODY], minlength=len(best))
        if winner != NOBODY:
            worst = contest.regrets(means, qualified).max(axis=-1)
            no_worse += (worst <= worst[:, [winner]]).sum(axis=0)
    return Odds(*counts / (_BATCH * batches))


def _draws(contest: Contest) -> Iterator[np.ndarray]:
    """Batches (draws, entrants, metrics) of means, with the errors that the intervals count."""
    evidence, rng = contest.evidence, generator("front")
    measures = [evidence[name] for name in contest.metrics]
    # Arrays are (draws, metrics, entrants) in memory, as reducing a short last axis is slow.
    # Noise is dealt in the order of precedence, so that the order of the rows changes no draw.
    errors, freedoms, unseen = (
        np.stack([getattr(measure, name)[contest.precedence] for measure in measures])
        for name in ("seed_errors", "freedoms", "unseen")
    )
    errors, freedoms = np.nan_to_num(errors), freedoms.clip(max=1e6)
    tops, places = np.array([[m.top] for m in measures]), np.argsort(contest.precedence)
    mixing = np.linalg.cholesky(evidence.seed_correlation(contest.metrics))
    means, shape = np.ascontiguousarray(contest.means.T), (_BATCH // 2, *errors.shape)
    while True:
        seeds = mixing @ rng.standard_normal(shape)
        seeds *= errors * np.sqrt(freedoms / rng.chisquare(freedoms, shape))
        noise = (seeds + unseen * rng.standard_normal(shape)).take(places, axis=-1)
        noise += _image_shifts(contest, rng.standard_normal((len(noise), len(evidence.units))))
        yield _within(np.concatenate([means + noise, means - noise]), tops).swapaxes(1, 2)


def _within(values: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """Reflected at the ends of the range, where clipping would make ties."""
    return np.minimum(np.abs(values), 2 * tops - np.abs(values)).clip(0)


def _image_shifts(contest: Contest, multipliers: np.ndarray) -> np.ndarray:
    """Shifts (draws, metrics, entrants) of the means, for multipliers (draws, units)."""
    measures = (contest.evidence[name] for name in contest.metrics)
    return np.stack([multipliers[:, m.units] @ m.moves.T for m in measures], axis=1)


def cross_fit(contest: Contest) -> dict[str, float]:
    """Choose on a random half of the units and score on the other half, many times over."""
    units, rng, scores = len(contest.evidence.units), generator("halves"), []
    for _ in range(_HALVING_BATCHES if units else 0):
        # Contributions sum to zero, so one half's shift of a mean is minus the other half's.
        shifts = _image_shifts(contest, rng.choice([-1.0, 1.0], (_BATCH, units)))
        shifts = np.concatenate([shifts, -shifts]).swapaxes(1, 2)
        for shift, chosen in zip(shifts, contest.choose(contest.means + shifts), strict=True):
            if chosen != NOBODY:
                scores.append(contest.means[chosen] - shift[chosen])
    if not scores:
        return {}
    means = zip(contest.metrics, np.mean(scores, axis=0).clip(0, 1).tolist(), strict=True)
    return {name: mean for name, mean in means if not METRICS[name].cost}
