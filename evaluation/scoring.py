"""From logits to kept predictions, and from those to every figure of a run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from adaptation.models.confidence import log_odds
from evaluation import anomaly_detection, calibration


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


@dataclass
class Scores:
    """A run's figures. Each of its metrics is a mean, with equal weights, over some sets."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    parts: dict[str, list[tuple[float, pd.DataFrame]]] = field(default_factory=dict)

    def note(self, where: dict[str, Any], n: int, **values: float) -> None:
        self.rows += [{**where, "metric": k, "value": v, "n": n} for k, v in values.items()]

    def count(self, metric: str, *samples: tuple[np.ndarray, np.ndarray]) -> None:
        """Add a set to `metric`, as samples of (units, values) that each have its value as mean."""
        moves = [
            pd.DataFrame({"contribution": (v - v.mean()) / len(v), "weight": 1 / len(v)}, units)
            for units, v in samples
        ]
        self.parts.setdefault(metric, []).append((samples[0][1].mean(), pd.concat(moves)))

    def count_cells(
        self, metric: str, units: np.ndarray, values: np.ndarray, cells: np.ndarray
    ) -> None:
        """Add a set in which each cell counts alike.

        Every cell is in the sample, so what sets the cells apart is no noise. It is taken out if
        each has two values to show the rest.
        """
        by_cell = pd.Series(values).groupby(cells)
        sizes, mean = by_cell.transform("size").to_numpy(), by_cell.mean().mean()
        residuals = values - mean
        if sizes.min() > 1:
            centres = by_cell.transform("mean").to_numpy()
            residuals = (values - centres) * np.sqrt(sizes / (sizes - 1))
        weights = 1 / (sizes * by_cell.ngroups)
        moves = pd.DataFrame({"contribution": residuals * weights, "weight": weights}, units)
        self.parts.setdefault(metric, []).append((mean, moves))

    @property
    def metrics(self) -> dict[str, float]:
        return {name: float(np.mean([v for v, _ in sets])) for name, sets in self.parts.items()}

    @property
    def details(self) -> pd.DataFrame:
        columns = ["suite", "dataset", "corruption", "severity", "label", "metric", "value", "n"]
        return pd.DataFrame(self.rows, columns=columns)

    @property
    def contributions(self) -> pd.DataFrame:
        """How far each unit (a source image, or its group) moves each metric. They sum to 0.

        A unit's `weight` is the largest share of the metric that one of its predictions has.
        """
        totals = {}
        for metric, sets in self.parts.items():
            units = pd.concat([moves for _, moves in sets]).groupby(level=0)
            totals[metric] = units.agg({"contribution": "sum", "weight": "max"}) / len(sets)
        return pd.concat(totals, names=["metric", "unit"]).reset_index()


def score(predictions: pd.DataFrame) -> Scores:
    """Score predictions that have a `suite`, a `dataset`, a `severity` and a `unit` each.

    Those of a sample of corrupted images also have a `corruption`.
    """
    scores = Scores()
    normal = predictions[predictions.suite == "id"]
    for (suite, dataset), rows in predictions.groupby(["suite", "dataset"], observed=True):
        where = {"suite": suite, "dataset": dataset}
        if suite == "anomaly":
            _score_anomalies(scores, where, normal, rows)
        elif "corruption" in rows and rows.corruption.notna().all():
            _count_sample(scores, rows)
            for name, part in rows.groupby("corruption"):
                _note_labelled(scores, where | {"corruption": name}, part)
        else:
            _count_labelled(scores, suite, rows)
            _note_labelled(scores, where, rows)
    return scores


_ACCURACIES = {"id": "id_accuracy", "ood": "ood_accuracy", "corruption": "mca"}
_RMS_ERRORS = {"id": "rms_clean", "corruption": "rms_corrupted"}


def _count_labelled(scores: Scores, suite: str, rows: pd.DataFrame) -> None:
    units, correct = rows.unit.to_numpy(), (rows.label == rows.prediction).to_numpy(float)
    scores.count(_ACCURACIES[suite], (units, correct))
    if suite == "id":
        for members in rows.groupby("label").indices.values():
            scores.count("balanced_accuracy", (units[members], correct[members]))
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


def _score_anomalies(
    scores: Scores, where: dict[str, Any], normal: pd.DataFrame, anomalous: pd.DataFrame
) -> None:
    sides = -normal.log_odds.to_numpy(), -anomalous.log_odds.to_numpy()
    units = normal.unit.to_numpy(), anomalous.unit.to_numpy()
    scores.count("anomaly_auroc", *zip(units, anomaly_detection.placements(*sides), strict=True))
    scores.note(
        where,
        len(anomalous),
        auroc=anomaly_detection.auroc(*sides),
        aupr=anomaly_detection.average_precision(*sides),
        fpr95=anomaly_detection.false_alarms(*sides),
    )


def reliability_bins(predictions: pd.DataFrame) -> pd.DataFrame:
    """The bins of reliability diagrams for each labelled suite, before and after scaling."""

    def diagrams() -> Iterator[pd.DataFrame]:
        for suite, rows in predictions[predictions.label >= 0].groupby("suite", observed=True):
            correct = (rows.label == rows.prediction).to_numpy(float)
            for scaled, odds in ((False, rows.log_odds), (True, rows.scaled_log_odds)):
                bins = calibration.reliability(correct, odds.to_numpy())
                yield bins.assign(suite=suite, scaled=scaled)

    return pd.concat(diagrams(), ignore_index=True)
