"""Simulated predictions on sampled corruptions, whose true mCA is known."""

import numpy as np
import pandas as pd
from scipy import stats

from evaluation import aggregate
from evaluation.corruptions.sampling import CONDITIONS, assign_corruptions
from evaluation.metrics.scoring import score


def simulated_interval(rng, images, samples, skill=0.3, group=1):
    """(low, truth, high) of one model's mCA. An image's and a cell's difficulty each carry over."""
    harms = stats.norm.ppf(np.linspace(0.02, 0.98, len(CONDITIONS)))
    truth = stats.norm.cdf((skill - harms) / np.hypot(0.8, 0.6)).mean()
    rows = assign_corruptions(images, samples, seed=int(rng.integers(1000)))
    cells = pd.Index(CONDITIONS).get_indexer(list(zip(rows.corruption, rows.severity, strict=True)))
    units = rows.image // group
    difficulty = 0.8 * rng.normal(size=images)[units] + 0.6 * rng.normal(size=samples)
    wrong = difficulty + harms[cells] > skill
    predictions = rows.assign(suite="corruption", dataset=1, unit=units, label=0, nll=0.0)
    scores = score(predictions.assign(prediction=1 * wrong, log_odds=0.0, scaled_log_odds=0.0))
    results = pd.DataFrame({"protocol": ["LP"], "mca": scores.metrics["mca"]})
    interval = aggregate(results, scores.contributions.assign(protocol="LP")).iloc[0]
    return interval.low, truth, interval.high
