"""A run's figures for anomaly detection: by the sweep's score, and by each other that it has."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adaptation.settings import ANOMALY_SCORES
from evaluation import anomaly_detection
from evaluation.tally import Scores


class Alarm(NamedTuple):
    """The sweep's `score`. An image is flagged by a score that is above its threshold."""

    score: str
    thresholds: Mapping[str, float]

    @classmethod
    def of(cls, score: str, anomaly_threshold: float) -> "Alarm":
        """From the negated threshold that a score's record and an exported model keep."""
        return cls(score, {score: -anomaly_threshold})

    def values(self, predictions: pd.DataFrame) -> np.ndarray:
        own = -predictions.log_odds if self.score == "msp" else predictions[self.score]
        return own.to_numpy(float)

    def flags(self, predictions: pd.DataFrame) -> np.ndarray:
        return self.values(predictions) > self.thresholds[self.score]


SOFTMAX = Alarm("msp", {})


def threshold(validation: np.ndarray, false_alarms: float) -> float:
    """One of the scores, above which lies at most that share of them."""
    return -float(np.quantile(-validation, false_alarms, method="lower"))


def score_anomalies(scores: Scores, predictions: pd.DataFrame, alarm: Alarm) -> None:
    """`predictions` are those of the test set, the OOD sets and the anomalies."""
    predictions = predictions.assign(msp=-predictions.log_odds)
    names = [n for n in ANOMALY_SCORES if n in predictions and predictions[n].notna().all()]
    sets = dict(iter(predictions.groupby(["suite", "dataset"], observed=True)))
    test = predictions[predictions.suite == "id"]
    shifted = [rows for (suite, _), rows in sets.items() if suite == "ood"]
    for (suite, dataset), rows in sets.items():
        where = {"suite": suite, "dataset": dataset}
        if suite == "anomaly":
            _by_own_score(scores, where, alarm.score, rows, test, shifted)
        if suite == "ood" and alarm.thresholds:
            scores.count("ood_false_alarms", (rows.unit.to_numpy(), alarm.flags(rows) * 1.0))
        for name in names:
            values = rows[name].to_numpy(float)
            figures = {}
            if suite == "anomaly":
                figures[f"auroc_{name}"] = _auroc([test], rows, name)
            if suite == "anomaly" and shifted:
                figures[f"auroc_shifted_{name}"] = _auroc(shifted, rows, name)
            if name in alarm.thresholds:
                figures[f"flagged_{name}"] = np.mean(values > alarm.thresholds[name])
            scores.note(where, len(rows), **figures)


def _sides(normal: pd.DataFrame, anomalous: pd.DataFrame, name: str) -> list[np.ndarray]:
    return [normal[name].to_numpy(), anomalous[name].to_numpy()]


def _auroc(normal_sets: list[pd.DataFrame], anomalous: pd.DataFrame, name: str) -> float:
    each = [anomaly_detection.auroc(*_sides(normal, anomalous, name)) for normal in normal_sets]
    return float(np.mean(each))


def _by_own_score(
    scores: Scores,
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
        scores.count(metric, *zip(units, placements, strict=True))
    sides = _sides(test, anomalous, name)
    scores.note(
        where,
        len(anomalous),
        auroc=anomaly_detection.auroc(*sides),
        aupr=anomaly_detection.average_precision(*sides),
        fpr95=anomaly_detection.false_alarms(*sides),
    )
