"""Repeating the selection on simulated metrics, and on random halves of the test images."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from adaptation.seeding import generator
from evaluation.analysis.comparison import Comparison
from evaluation.analysis.pareto import dominated
from evaluation.analysis.selection import NO_WINNER
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.definitions import METRICS

_BATCH, _BATCHES = 50, 60
_MANY_CANDIDATES = 100  # With more candidates than this, a third as many simulations are run.
_CHOICE_BATCHES = 4
_MOST_MULTIPLIERS = 2**18  # In memory at once.


class Chances(NamedTuple):
    """For each candidate, the fraction of simulations in which each of two events happens.

    It is on the Pareto `front`; its worst regret is `no_worse` than the winner's. Both are NaN if
    no noise is known.
    """

    front: np.ndarray
    no_worse: np.ndarray


def estimate_chances(comparison: Comparison, winner: int) -> Chances:
    """Return the candidates' Chances, from simulations of what their true means might be."""
    counts = front, no_worse = np.zeros((2, len(comparison.means)))
    per_metric = [comparison.stats[name] for name in comparison.metrics if not METRICS[name].cost]
    if not any(m.counts_images or np.isfinite(m.seed_errors).any() for m in per_metric):
        return Chances(*np.full_like(counts, np.nan))
    qualified = comparison.allowed(comparison.means)
    batches = _BATCHES if len(qualified) <= _MANY_CANDIDATES else _BATCHES // 3
    for means in islice(_simulated_means(comparison), batches):
        # Single precision is quicker, and far finer than the noise.
        coarse = comparison.utilities(means).astype(np.float32)
        for utilities, allowed in zip(coarse, comparison.allowed(means), strict=True):
            front[allowed] += ~dominated(utilities[allowed])
        if winner != NO_WINNER:
            worst = comparison.regrets(means, qualified).max(axis=-1)
            no_worse += (worst <= worst[:, [winner]]).sum(axis=0)
    return Chances(*counts / (_BATCH * batches))


def _simulated_means(comparison: Comparison) -> Iterator[np.ndarray]:
    """Yield batches (simulations, candidates, metrics) of means with random errors added."""
    stats, rng = comparison.stats, generator("front")
    per_metric = [stats[name] for name in comparison.metrics]
    # Candidates are the last axis in memory, as reducing over a short last axis is slow.
    # Noise is assigned in `tie_order`, so that the order of the table's rows changes no result.
    errors, dof, floor_errors = (
        np.stack([getattr(each, name)[comparison.tie_order] for each in per_metric])
        for name in ("seed_errors", "dof", "floor_errors")
    )
    errors, dof = np.nan_to_num(errors), dof.clip(max=1e6)
    maxima = np.array([[m.maximum] for m in per_metric])
    positions = np.argsort(comparison.tie_order)
    mixing = np.linalg.cholesky(stats.seed_correlation(comparison.metrics))
    means, shape = np.ascontiguousarray(comparison.means.T), (_BATCH // 2, *errors.shape)
    while True:
        seeds = mixing @ rng.standard_normal(shape)
        seeds *= errors * np.sqrt(dof / rng.chisquare(dof, shape))
        noise = (seeds + floor_errors * rng.standard_normal(shape)).take(positions, axis=-1)
        noise += _image_shifts(stats, comparison.metrics, rng.standard_normal, len(noise))
        yield _within(np.concatenate([means + noise, means - noise]), maxima).swapaxes(1, 2)


def _within(values: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Reflect values at the ends of their range. Clipping them would make ties."""
    return np.minimum(np.abs(values), 2 * maxima - np.abs(values)).clip(0)


def _image_shifts(
    stats: RunStats,
    metrics: Sequence[str],
    draw: Callable[..., Any],
    count: int,
) -> np.ndarray:
    """Return shifts (count, metrics, candidates) of the means, by a multiplier bootstrap.

    `draw` returns random multipliers of a given shape.
    """
    per_metric, units, shifts = [stats[name] for name in metrics], len(stats.units), []
    at_once = max(_MOST_MULTIPLIERS // max(units, 1), 1)
    for done in range(0, count, at_once):
        multipliers = draw((min(at_once, count - done), units))
        shifts.append(
            np.stack([multipliers[:, m.units] @ m.contributions.T for m in per_metric], 1)
        )
    return np.concatenate(shifts)


def cross_fit(comparison: Comparison) -> dict[str, float]:
    """Return the winner's metrics when it is chosen on half the units and scored on the rest."""
    stats, signs, scores = comparison.stats, partial(generator("halves").choice, [-1.0, 1.0]), []
    for _ in range(_CHOICE_BATCHES if len(stats.units) else 0):
        # Contributions sum to zero, so one half's shift of a mean is minus the other half's.
        shifts = _image_shifts(stats, comparison.metrics, signs, _BATCH)
        shifts = np.concatenate([shifts, -shifts]).swapaxes(1, 2)
        for shift, chosen in zip(shifts, comparison.choose(comparison.means + shifts), strict=True):
            if chosen != NO_WINNER:
                scores.append(comparison.means[chosen] - shift[chosen])
    if not scores:
        return {}
    means = zip(comparison.metrics, np.mean(scores, axis=0).clip(0, 1).tolist(), strict=True)
    return {name: mean for name, mean in means if not METRICS[name].cost}


def optimism(comparison: Comparison, metric: str) -> float:
    """Return how much choosing a candidate on these images raises its `metric`, on average.

    The choice is made again on resampled images, and the chosen candidate's value there is compared
    with its value on the images as they are (Efron 1983). Among equal candidates, that choice rests
    on two equal draws of noise, of which this sees one. So it falls short by a factor of √2.

    A candidate that failed to prove itself on one fold takes no part. Its noise is large, and has
    added nothing to the winner's value.
    """
    stats, rng, gains = comparison.stats, generator("optimism"), []
    among = ~(stats.one_fold & comparison.unproven(comparison.means))
    for _ in range(_CHOICE_BATCHES if stats[metric].counts_images else 0):
        shifts = _image_shifts(stats, [*comparison.metrics, metric], rng.standard_normal, _BATCH)
        shifts = np.concatenate([shifts, -shifts]).swapaxes(1, 2)
        chosen = comparison.choose(comparison.means + shifts[..., :-1], among)
        gains += list(shifts[range(len(chosen)), chosen, -1] * (chosen != NO_WINNER))
    return max(math.sqrt(2) * float(np.mean(gains)), 0) if gains else 0
