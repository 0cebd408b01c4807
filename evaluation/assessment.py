"""One model's figures, with 95% intervals that count the noise of the images."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from adaptation.models.card import Estimate
from evaluation.analysis.evidence import Evidence
from evaluation.anomaly_scoring import Alarm
from evaluation.calibration import rms_shares
from evaluation.metrics import METRICS
from evaluation.scoring import score
from evaluation.tally import Scores

_TITLES = {
    "rms_scaled": "RMS error (clean, scaled)",
    "flagged": "test images flagged",
    "anomalies_flagged": "anomalies flagged",
}
TITLES = {name: metric.title for name, metric in METRICS.items()} | _TITLES


def estimates(metrics: Mapping[str, float], contributions: pd.DataFrame) -> dict[str, Estimate]:
    """Of one run's metrics, by the same model of noise as in a sweep."""
    evidence = Evidence(
        pd.DataFrame([{"protocol": "", **metrics}]), contributions.assign(protocol="")
    )
    found = {}
    for name in evidence.qualities:
        low, high = (float(end[0]) for end in evidence[name].intervals()[1:3])
        found[name] = Estimate(metrics[name], *(() if math.isnan(low) else (low, high)))
    return found


def assess(
    labelled: pd.DataFrame, anomalies: Sequence[pd.DataFrame], alarm: Alarm
) -> dict[str, Estimate]:
    """From the kept predictions of a test set and of each set of anomalies.

    Besides the metrics there are `rms_scaled`, and the shares `flagged` and `anomalies_flagged`.
    """
    sets = [labelled.assign(suite="id"), *(each.assign(suite="anomaly") for each in anomalies)]
    numbered = (rows.assign(dataset=index, severity=0) for index, rows in enumerate(sets))
    scores = score(pd.concat(numbered, ignore_index=True), alarm)
    found = estimates(scores.metrics, scores.contributions)

    correct = (labelled.label == labelled.prediction).to_numpy(float)
    scaled = rms_shares(correct, labelled.scaled_log_odds.to_numpy())
    found["rms_scaled"] = _mean_like("rms_clean", [(labelled, scaled)])
    for name, own in (("flagged", [labelled]), ("anomalies_flagged", anomalies)):
        if own:
            found[name] = _mean_like("ood_false_alarms", [(r, alarm.flags(r)) for r in own])
    return found


def _mean_like(metric: str, sets: Sequence[tuple[pd.DataFrame, np.ndarray]]) -> Estimate:
    """The mean of a value for each image, with the interval that `metric` would have."""
    scores = Scores()
    for rows, values in sets:
        scores.count(metric, (rows.unit.to_numpy(), values.astype(float)))
    return estimates(scores.metrics, scores.contributions)[metric]


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    ends = "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    return f"{estimate.value:.3f}{ends}"
