"""One model's metrics, with 95% intervals that count the sampling noise of the images."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from adaptation.inference.metadata import Estimate
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.anomaly_scoring import AnomalyDetector
from evaluation.metrics.calibration import rms_terms
from evaluation.metrics.definitions import METRICS
from evaluation.metrics.run_metrics import RunMetrics
from evaluation.metrics.scoring import score

_TITLES = {
    "rms_scaled": "RMS error (clean, scaled)",
    "flagged": "held-out images flagged",
    "anomalies_flagged": "anomalies flagged",
}
TITLES = {name: metric.title for name, metric in METRICS.items()} | _TITLES


def estimates(metrics: Mapping[str, float], contributions: pd.DataFrame) -> dict[str, Estimate]:
    """Return each of one run's metrics with its interval, computed as in a sweep's report."""
    stats = RunStats(pd.DataFrame([{"protocol": "", **metrics}]), contributions.assign(protocol=""))
    found = {}
    for name in stats.quality_metrics:
        low, high = (float(end[0]) for end in stats[name].intervals()[1:3])
        found[name] = Estimate(metrics[name], *(() if math.isnan(low) else (low, high)))
    return found


def estimate_metrics(
    labelled: pd.DataFrame, anomalies: Sequence[pd.DataFrame], detector: AnomalyDetector
) -> dict[str, Estimate]:
    """Return the metrics, with intervals, of predictions on a test set and on sets of anomalies.

    They include `rms_scaled`, and the fractions `flagged` and `anomalies_flagged`.
    """
    sets = [labelled.assign(suite="id"), *(each.assign(suite="anomaly") for each in anomalies)]
    numbered = (rows.assign(dataset=index, severity=0) for index, rows in enumerate(sets))
    totals = score(pd.concat(numbered, ignore_index=True), detector)
    found = estimates(totals.metrics, totals.contributions)

    correct = (labelled.label == labelled.prediction).to_numpy(float)
    scaled = rms_terms(correct, labelled.scaled_log_odds.to_numpy())
    found["rms_scaled"] = _mean_like("rms_clean", [(labelled, scaled)])
    for name, own in (("flagged", [labelled]), ("anomalies_flagged", anomalies)):
        if own:
            found[name] = _mean_like("ood_false_alarms", [(r, detector.flags(r)) for r in own])
    return found


def estimate_rate(predictions: pd.DataFrame, flags: pd.Series) -> Estimate:
    """Return the mean of flags for some of the predictions, whose index they share."""
    return _mean_like("ood_false_alarms", [(predictions.loc[flags.index], flags.to_numpy())])


def _mean_like(metric: str, sets: Sequence[tuple[pd.DataFrame, np.ndarray]]) -> Estimate:
    """Return the mean of a value for each image, with the kind of interval that `metric` has."""
    totals = RunMetrics()
    for rows, values in sets:
        totals.add_set(metric, (rows.unit.to_numpy(), values.astype(float)))
    return estimates(totals.metrics, totals.contributions)[metric]


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    ends = "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    return f"{estimate.value:.3f}{ends}"
