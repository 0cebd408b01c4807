"""A run's anomaly detection metrics, for the sweep's anomaly score and for the others."""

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
    def of(cls, score: str, anomaly_threshold: float) -> "AnomalyDetector":
        """Build one from the negated threshold that an evaluation's record and an export store."""
        return cls(score, {score: -anomaly_threshold})

    def values(self, predictions: pd.DataFrame) -> np.ndarray:
        own = -predictions.log_odds if self.score == "msp" else predictions[self.score]
        return own.to_numpy(float)

    def flags(self, predictions: pd.DataFrame) -> np.ndarray:
        return self.values(predictions) > self.thresholds[self.score]


SOFTMAX = AnomalyDetector("msp", {})


def threshold(validation: np.ndarray, false_alarms: float) -> float:
    """Return a threshold that flags at most the fraction `false_alarms` of these scores."""
    return -float(np.quantile(-validation, false_alarms, method="lower"))


def score_anomalies(
    totals: RunMetrics, predictions: pd.DataFrame, detector: AnomalyDetector
) -> None:
    """Add the anomaly metrics of `predictions`, which cover the test, OOD and anomaly sets."""
    predictions = predictions.assign(msp=-predictions.log_odds)
    names = [n for n in ANOMALY_SCORES if n in predictions and predictions[n].notna().all()]
    sets = dict(iter(predictions.groupby(["suite", "dataset"], observed=True)))
    test = predictions[predictions.suite == "id"]
    shifted = [rows for (suite, _), rows in sets.items() if suite == "ood"]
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
        units = normal.unit.to_numpy(), anomalous.unit.to_numpy()
        placements = anomaly_detection.placements(*_sides(normal, anomalous, name))
        totals.add_set(metric, *zip(units, placements, strict=True))
    detection = anomaly_detection.detection_metrics(*_sides(test, anomalous, name))
    totals.add_details(where, len(anomalous), **detection)
