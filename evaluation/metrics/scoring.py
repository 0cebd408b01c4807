"""Reducing logits to a table of predictions, and computing a run's metrics from that."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from adaptation.inference.confidence import log_odds
from evaluation.metrics import calibration
from evaluation.metrics.anomaly_scoring import SOFTMAX, AnomalyDetector, score_anomalies
from evaluation.metrics.run_metrics import RunMetrics
from evaluation.metrics.subgroups import add_cell_details, add_worst_cell

ALL_LOGITS, _TOP_LOGITS = 128, 16  # With more classes than the first, only the largest are stored.


def logits_to_store(logits: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `logits`, or each image's largest ones with their `classes` if there are many."""
    if logits.shape[1] <= ALL_LOGITS:
        return {"logits": logits}
    classes = np.argsort(-logits, axis=1, kind="stable")[:, :_TOP_LOGITS].astype(np.int32)
    return {"logits": np.take_along_axis(logits, classes, axis=1), "classes": classes}


def predictions_of(labels: np.ndarray, logits: np.ndarray, temperature: float) -> pd.DataFrame:
    """Return the values to store for each image's logits.

    Anomalies have the label -1 and no loss.
    """
    losses = calibration.log_losses(labels, logits.astype(float))
    return pd.DataFrame(
        {
            "label": labels.astype(np.int32),
            "prediction": logits.argmax(axis=1).astype(np.int32),
            "log_odds": log_odds(logits),
            "scaled_log_odds": log_odds(logits / temperature),
            "nll": np.where(labels < 0, np.nan, losses).astype(np.float32),
        }
    )


def with_class_names(predictions: pd.DataFrame, classes: np.ndarray) -> pd.DataFrame:
    """Return each `label` and `prediction` by name, with the temperature-scaled `confidence`."""
    return pd.DataFrame(
        {
            "label": np.where(predictions.label < 0, "", classes[predictions.label]),
            "prediction": classes[predictions.prediction],
            "confidence": expit(predictions.scaled_log_odds.to_numpy(float)),
        }
    )


def score(
    predictions: pd.DataFrame, detector: AnomalyDetector = SOFTMAX, details: bool = True
) -> RunMetrics:
    """Return the metrics of predictions that have a `suite`, `dataset`, `severity` and `unit`.

    Sampled corruptions also have a `corruption`. Clean images may have a `subgroup`, a column
    for each anomaly score, and a flag that they are `synthetic`. `details` says whether to break
    the labelled sets down by class, subgroup and corruption.
    """
    totals = RunMetrics()
    score_anomalies(totals, predictions[predictions.suite != "corruption"], detector)
    labelled = predictions[predictions.suite != "anomaly"]
    for (suite, dataset), rows in labelled.groupby(["suite", "dataset"], observed=True):
        where = {"suite": suite, "dataset": dataset}
        if "corruption" in rows and rows.corruption.notna().all():
            _add_corruption_sample(totals, rows)
            for name, part in rows.groupby("corruption") if details else ():
                _add_labelled_details(totals, where | {"corruption": name}, part)
        else:
            _add_labelled_set(totals, suite, rows)
            if details:
                _add_labelled_details(totals, where, rows)
                add_cell_details(totals, where, rows)
    return totals


def score_folds(predictions: pd.DataFrame, detector: AnomalyDetector) -> pd.DataFrame:
    """Return the contributions on each `fold` alone, with each metric's `value` there.

    Predictions of the fold -1 count in every fold.
    """
    tables = []
    for fold in range(predictions.fold.max() + 1):
        totals = score(predictions[predictions.fold.isin((fold, -1))], detector, details=False)
        own = totals.contributions
        tables.append(own.assign(fold=fold, value=own.metric.map(totals.metrics)))
    return pd.concat(tables, ignore_index=True)


_ACCURACIES = {
    "id": "id_accuracy",
    "test": "test_accuracy",
    "ood": "ood_accuracy",
    "corruption": "mca",
}
_RMS_ERRORS = {
    "id": {"rms_clean": "log_odds"},
    "corruption": {"rms_corrupted": "log_odds", "rms_corrupted_scaled": "scaled_log_odds"},
}
_BALANCED = {
    "test": "balanced_test_accuracy",
    "ood": "balanced_ood_accuracy",
    "corruption": "balanced_mca",
}


def _add_labelled_set(totals: RunMetrics, suite: str, rows: pd.DataFrame) -> None:
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    totals.add_set(_ACCURACIES[suite], (units, correct))
    if suite == "id":
        for members in rows.groupby("label").indices.values():
            totals.add_set("balanced_accuracy", (units[members], correct[members]))
        add_worst_cell(totals, rows)
    _add_calibration_and_balance(totals, suite, rows)


def _add_calibration_and_balance(totals: RunMetrics, suite: str, rows: pd.DataFrame) -> None:
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    if suite in _BALANCED:
        totals.add_stratified_set(_BALANCED[suite], units, correct, rows.label.to_numpy())
    for metric, column in _RMS_ERRORS.get(suite, {}).items():
        totals.add_set(metric, (units, calibration.rms_terms(correct, rows[column].to_numpy())))


def _add_corruption_sample(totals: RunMetrics, rows: pd.DataFrame) -> None:
    """Add the metrics of sampled corruptions.

    One corruption's samples may not fill a calibration bin, so the RMS error pools them all.
    """
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    conditions = rows.groupby(["corruption", "severity"]).ngroup().to_numpy()
    if np.ptp(np.bincount(conditions)) <= 1:
        totals.add_stratified_set("mca", units, correct, conditions)
    else:  # They were drawn at random, so weighting them alike would only add noise.
        totals.add_set("mca", (units, correct))
    _add_calibration_and_balance(totals, "corruption", rows)


def _add_labelled_details(totals: RunMetrics, where: dict[str, Any], rows: pd.DataFrame) -> None:
    suite, right = where["suite"], rows.label == rows.prediction
    correct = right.to_numpy(float)
    plain, scaled = rows.log_odds.to_numpy(), rows.scaled_log_odds.to_numpy()
    totals.add_details(
        where,
        len(rows),
        accuracy=correct.mean(),
        balanced_accuracy=right.groupby(rows.label).mean().mean(),
        nll=rows.nll.to_numpy(float).mean(),
        rms=calibration.rms_terms(correct, plain).mean(),
        ece=calibration.expected_error(correct, plain),
        rms_scaled=calibration.rms_error(correct, scaled),
        ece_scaled=calibration.expected_error(correct, scaled),
    )
    column, name = ("severity", "accuracy") if suite == "corruption" else ("label", "recall")
    for value, part in right.groupby(rows[column]):
        totals.add_details({**where, column: value}, len(part), **{name: part.mean()})
    if suite != "corruption" and rows.unit.duplicated().any():
        for label, own in rows.groupby("label").unit:
            totals.add_details({**where, "label": label}, len(own), groups=own.nunique())


def reliability_bins(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the bins of reliability diagrams for each labelled suite, before and after scaling."""

    def diagrams() -> Iterator[pd.DataFrame]:
        for suite, rows in predictions[predictions.label >= 0].groupby("suite", observed=True):
            correct = (rows.label == rows.prediction).to_numpy(float)
            for scaled, odds in ((False, rows.log_odds), (True, rows.scaled_log_odds)):
                bins = calibration.reliability(correct, odds.to_numpy())
                yield bins.assign(suite=suite, scaled=scaled)

    return pd.concat(diagrams(), ignore_index=True)
