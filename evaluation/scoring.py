"""From logits to kept predictions, and from those to every figure of a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from adaptation.models.confidence import log_odds
from evaluation import calibration
from evaluation.anomaly_scoring import SOFTMAX, Alarm, score_anomalies
from evaluation.subgroups import count_worst_cell, note_cells
from evaluation.tally import Scores


def predictions_of(labels: np.ndarray, logits: np.ndarray, temperature: float) -> pd.DataFrame:
    """What is kept of each image's logits. Anomalies have the label -1, and no loss."""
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


def score(predictions: pd.DataFrame, alarm: Alarm = SOFTMAX) -> Scores:
    """Score predictions that have a `suite`, a `dataset`, a `severity` and a `unit` each.

    Those of a sample of corrupted images also have a `corruption`. Clean ones may have a
    `subgroup`, and anomaly scores under their names.
    """
    scores = Scores()
    score_anomalies(scores, predictions[predictions.suite != "corruption"], alarm)
    labelled = predictions[predictions.suite != "anomaly"]
    for (suite, dataset), rows in labelled.groupby(["suite", "dataset"], observed=True):
        where = {"suite": suite, "dataset": dataset}
        if "corruption" in rows and rows.corruption.notna().all():
            _count_sample(scores, rows)
            for name, part in rows.groupby("corruption"):
                _note_labelled(scores, where | {"corruption": name}, part)
        else:
            _count_labelled(scores, suite, rows)
            _note_labelled(scores, where, rows)
            note_cells(scores, where, rows)
    return scores


_ACCURACIES = {"id": "id_accuracy", "ood": "ood_accuracy", "corruption": "mca"}
_RMS_ERRORS = {"id": "rms_clean", "corruption": "rms_corrupted"}


def _count_labelled(scores: Scores, suite: str, rows: pd.DataFrame) -> None:
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    scores.count(_ACCURACIES[suite], (units, correct))
    if suite == "id":
        for members in rows.groupby("label").indices.values():
            scores.count("balanced_accuracy", (units[members], correct[members]))
        count_worst_cell(scores, rows)
    if suite in _RMS_ERRORS:
        shares = calibration.rms_shares(correct, rows.log_odds.to_numpy())
        scores.count(_RMS_ERRORS[suite], (units, shares))


def _count_sample(scores: Scores, rows: pd.DataFrame) -> None:
    """One corruption's samples may not fill a bin, so the RMS error is that of them all."""
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    cells = rows.groupby(["corruption", "severity"]).ngroup().to_numpy()
    scores.count_cells("mca", units, correct, cells)
    shares = calibration.rms_shares(correct, rows.log_odds.to_numpy())
    scores.count("rms_corrupted", (units, shares))


def _note_labelled(scores: Scores, where: dict[str, Any], rows: pd.DataFrame) -> None:
    suite, right = where["suite"], rows.label == rows.prediction
    correct = right.to_numpy(float)
    plain, scaled = rows.log_odds.to_numpy(), rows.scaled_log_odds.to_numpy()
    scores.note(
        where,
        len(rows),
        accuracy=correct.mean(),
        balanced_accuracy=right.groupby(rows.label).mean().mean(),
        nll=rows.nll.to_numpy(float).mean(),
        rms=calibration.rms_shares(correct, plain).mean(),
        ece=calibration.expected_error(correct, plain),
        rms_scaled=calibration.rms_error(correct, scaled),
        ece_scaled=calibration.expected_error(correct, scaled),
    )
    column, name = ("severity", "accuracy") if suite == "corruption" else ("label", "recall")
    for value, part in right.groupby(rows[column]):
        scores.note({**where, column: value}, len(part), **{name: part.mean()})


def reliability_bins(predictions: pd.DataFrame) -> pd.DataFrame:
    """The bins of reliability diagrams for each labelled suite, before and after scaling."""

    def diagrams() -> Iterator[pd.DataFrame]:
        for suite, rows in predictions[predictions.label >= 0].groupby("suite", observed=True):
            correct = (rows.label == rows.prediction).to_numpy(float)
            for scaled, odds in ((False, rows.log_odds), (True, rows.scaled_log_odds)):
                bins = calibration.reliability(correct, odds.to_numpy())
                yield bins.assign(suite=suite, scaled=scaled)

    return pd.concat(diagrams(), ignore_index=True)
