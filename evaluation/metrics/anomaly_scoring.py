"""A run's anomaly detection metrics, for the sweep's anomaly score and for the others."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adaptation.settings import ANOMALY_SCORES
from evaluation.metrics import anomaly_detection
from evaluation.metrics.run_metrics import RunMetrics


class AnomalyDetector(NamedTuple):
    """The name of the sweep's anomaly `score`, and each score's threshold. Higher is flagged."""

    score: str
    thresholds: Mapping[str, float]

    @classmethod
    def of(cls, score: str, anomaly_threshold: float | None) -> "AnomalyDetector":
        """Build one from the negated threshold that an evaluation's record and an export store."""
        return cls(score, {score: math.inf if anomaly_threshold is None else -anomaly_threshold})

    def values(self, predictions: pd.DataFrame) -> np.ndarray:
        own = -predictions.log_odds if self.score == "msp" else predictions[self.score]
        return own.to_numpy(float)

    def flags(self, predictions: pd.DataFrame) -> np.ndarray:
        return self.values(predictions) > self.thresholds[self.score]


SOFTMAX = AnomalyDetector("msp", {})


def fewest_for_threshold(false_alarms: float) -> int:
    """Return how many independent images it takes to set a threshold."""
    return math.ceil(round(1 / false_alarms, 9)) - 1


def threshold(validation: np.ndarray, false_alarms: float, groups: int) -> float:
    """Return a threshold that a new normal image passes with a chance of at most `false_alarms`.

    It is the conformal quantile of the scores, for as many observations as they have `groups`. With
    too few, it is infinite.
    """
    if groups < fewest_for_threshold(false_alarms):
        return math.inf
    rank = math.ceil(round((groups + 1) * (1 - false_alarms), 9))
    return float(np.sort(validation)[math.ceil(rank * len(validation) / groups) - 1])


def score_anomalies(
    totals: RunMetrics, predictions: pd.DataFrame, detector: AnomalyDetector
) -> None:
    """Add the anomaly metrics of `predictions`, which cover the test, OOD and anomaly sets."""
    predictions = predictions.assign(msp=-predictions.log_odds)
    names = [n for n in ANOMALY_SCORES if n in predictions and predictions[n].notna().all()]
    sets = dict(iter(predictions.groupby(["suite", "dataset"], observed=True)))
    test = predictions[predictions.suite == "id"]
    shifted = [rows for (suite, _), rows in sets.items() if suite == "ood"]
    anomalous = [rows for (suite, _), rows in sets.items() if suite == "anomaly"]
    real = [rows for rows in anomalous if "synthetic" not in rows or not rows.synthetic.any()]
    for rows in real if len(real) < len(anomalous) else ():
        _add_auroc(totals, "real_anomaly_auroc", test, rows, detector.score)
    for (suite, dataset), rows in sets.items():
        where = {"suite": suite, "dataset": dataset}
        if suite == "anomaly":
            _by_own_score(totals, where, detector.score, rows, test, shifted)
        if suite == "ood" and detector.thresholds:
            totals.add_set("ood_false_alarms", (rows.unit.to_numpy(), detector.flags(rows) * 1.0))
        for name in names:
            values = rows[name].to_numpy(float)
            details = {}
            if suite == "anomaly":
                details[f"auroc_{name}"] = _auroc([test], rows, name)
            if suite == "anomaly" and shifted:
                details[f"auroc_shifted_{name}"] = _auroc(shifted, rows, name)
            if name in detector.thresholds:
                details[f"flagged_{name}"] = np.mean(values > detector.thresholds[name])
            totals.add_details(where, len(rows), **details)


def _sides(normal: pd.DataFrame, anomalous: pd.DataFrame, name: str) -> list[np.ndarray]:
    return [normal[name].to_numpy(), anomalous[name].to_numpy()]


def _auroc(normal_sets: list[pd.DataFrame], anomalous: pd.DataFrame, name: str) -> float:
    each = [anomaly_detection.auroc(*_sides(normal, anomalous, name)) for normal in normal_sets]
    return float(np.mean(each))


def _add_auroc(
    totals: RunMetrics, metric: str, normal: pd.DataFrame, anomalous: pd.DataFrame, name: str
) -> None:
    units = normal.unit.to_numpy(), anomalous.unit.to_numpy()
    placements = anomaly_detection.placements(*_sides(normal, anomalous, name))
    totals.add_set(metric, *zip(units, placements, strict=True))


def _by_own_score(
    totals: RunMetrics,
    where: dict[str, Any],
    name: str,
    anomalous: pd.DataFrame,
    test: pd.DataFrame,
    shifted: list[pd.DataFrame],
) -> None:
    normal_sets = [("anomaly_auroc", test), *(("anomaly_auroc_shifted", s) for s in shifted)]
    for metric, normal in normal_sets:
        _add_auroc(totals, metric, normal, anomalous, name)
    detection = anomaly_detection.detection_metrics(*_sides(test, anomalous, name))
    totals.add_details(where, len(anomalous), **detection)
