"""Finding training labels that are probably wrong, by cross-validated linear probes."""

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.preprocessing import normalize

from evaluation.metrics.calibration import fit_temperature

FOLDS = 5
_PENALTIES = np.logspace(-2, 2, 9)


def out_of_fold_predictions(
    features: np.ndarray, labels: np.ndarray, units: np.ndarray
) -> pd.DataFrame:
    """Return each image's `suggested` class, its `probability`, and the `label_probability`.

    The table is indexed by the images' rows, with the most suspect label first. A class with fewer
    units than folds is left out. The probes are ridge regressions, which are quick and which a
    wrong label moves little.
    """
    table = pd.DataFrame({"label": labels, "unit": units})
    checked = table.groupby("label").unit.transform("nunique").to_numpy() >= FOLDS
    if not checked.any():
        return pd.DataFrame(columns=["suggested", "probability", "label_probability"], dtype=int)
    classes, numbers = np.unique(labels, return_inverse=True)
    inputs = normalize(features - features.mean(axis=0))
    targets = np.eye(len(classes), dtype=np.float32)[numbers]
    scores = held_out_scores(inputs, targets, _folds(table), _PENALTIES)
    scores, numbers = scores[checked], numbers[checked]
    probabilities = softmax(scores / fit_temperature(numbers, scores), axis=1)
    predictions = pd.DataFrame(
        {
            "suggested": classes[probabilities.argmax(axis=1)],
            "probability": probabilities.max(axis=1),
            "label_probability": probabilities[np.arange(len(probabilities)), numbers],
        },
        np.flatnonzero(checked),
    )
    odds = predictions.label_probability / predictions.probability
    return predictions.loc[odds.sort_values(kind="stable").index]


def _folds(table: pd.DataFrame) -> np.ndarray:
    """Return each row's fold. Folds are stratified, and keep a unit's images together."""
    units = table.drop_duplicates("unit").sort_values(["label", "unit"]).unit
    return pd.Index(units).get_indexer(table.unit) % FOLDS


def held_out_scores(
    inputs: np.ndarray, targets: np.ndarray, folds: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Return the out-of-fold predictions of ridge regression, at the penalty of least error.

    One eigendecomposition for each fold serves every penalty, which is ten times as quick as
    RidgeCV.
    """
    scores = np.empty((len(penalties), *targets.shape), np.float32)
    for fold in np.unique(folds):
        held = folds == fold
        seen, offset = inputs[~held], targets[~held].mean(axis=0)
        seen -= (centre := seen.mean(axis=0))
        spreads, axes = np.linalg.eigh(seen.T @ seen)
        pull, unseen = axes.T @ (seen.T @ targets[~held]), (inputs[held] - centre) @ axes
        for own, penalty in zip(scores, penalties.tolist(), strict=True):
            own[held] = unseen @ (pull / (spreads[:, None] + penalty)) + offset
    return min(scores, key=lambda own: np.square(own - targets).sum())
