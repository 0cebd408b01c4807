"""Finding training labels that are probably wrong, by cross-validated linear probes."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import median_abs_deviation
from sklearn.preprocessing import normalize

from evaluation.metrics.calibration import fit_temperature

FOLDS = 5
_PENALTIES = np.logspace(-2, 2, 9)
_CHUNK = 2048
_DEVIATIONS = 2.5  # How far below its class's median a score must be for the label to be suspect.


def out_of_fold_predictions(
    features: np.ndarray, labels: np.ndarray, units: np.ndarray
) -> pd.DataFrame:
    """Return each image's `suggested` class, its `probability`, and the `label_probability`.

    A label is `suspect` if the probe prefers another class, and the image's score for its own is an
    outlier in that class. So a class that is hard to learn must be missed by more, as in confident
    learning (Northcutt et al. 2021). A class is badly learnt if a typical wrong label would be no
    outlier in it. It is then suggested only for an image that scores higher for it than most of its
    own do. Its images are left out, as are those of a class with fewer units than folds.

    The table is indexed by the images' rows, with the most suspect label first. The probes are
    ridge regressions, which are quick and which a wrong label moves little.
    """
    table = pd.DataFrame({"label": labels, "unit": units})
    checked = table.groupby("label").unit.transform("nunique").to_numpy() >= FOLDS
    if not checked.any():
        columns = ["suggested", "probability", "label_probability", "suspect"]
        return pd.DataFrame(columns=columns, dtype=int).astype({"suspect": bool})
    classes, numbers = np.unique(labels, return_inverse=True)
    inputs = normalize(features - features.mean(axis=0))
    scores = held_out_scores(inputs, numbers, _folds(table), _PENALTIES)
    suspect, learnt = _suspect(scores, numbers)
    sample = slice(None, None, len(scores) // _CHUNK + 1)
    # Ridge scores are no logits, so there is no reason to expect a temperature near 1.
    scores /= fit_temperature(numbers[sample], scores[sample], groups=np.inf)
    scores -= scores.max(axis=1, keepdims=True)
    probabilities = np.exp(scores, out=scores)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    predictions = pd.DataFrame(
        {
            "suggested": classes[probabilities.argmax(axis=1)],
            "probability": probabilities.max(axis=1),
            "label_probability": probabilities[np.arange(len(probabilities)), numbers],
            "suspect": suspect,
        }
    )[checked & learnt[numbers]]
    odds = predictions.label_probability / predictions.probability
    return predictions.loc[odds.sort_values(kind="stable").index]


def _suspect(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each label is suspect, and whether each class is learnt well enough to say."""
    medians, bounds, elsewhere = np.empty((3, scores.shape[1]))
    for number, column in enumerate(scores.T):
        own = column[labels == number]
        medians[number], elsewhere[number] = np.median(own), np.median(column[labels != number])
        bounds[number] = medians[number] - _DEVIATIONS * median_abs_deviation(own, scale="normal")
    learnt, preferred = bounds > elsewhere, scores.argmax(axis=1)
    outlier = scores[np.arange(len(scores)), labels] < bounds[labels]
    convincing = learnt[preferred] | (scores.max(axis=1) > medians[preferred])
    return outlier & convincing & (preferred != labels), learnt


def _folds(table: pd.DataFrame) -> np.ndarray:
    """Return each row's fold. Folds are stratified, and keep a unit's images together."""
    units = table.drop_duplicates("unit").sort_values(["label", "unit"]).unit
    return pd.Index(units).get_indexer(table.unit) % FOLDS


def held_out_scores(
    inputs: np.ndarray, labels: np.ndarray, folds: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Return ridge regression's out-of-fold predictions of the one-hot `labels`.

    They are at the penalty of least error. One eigendecomposition for each fold serves every
    penalty, which is ten times as quick as RidgeCV.
    """
    targets = csr_array((np.ones(len(labels), np.float32), (np.arange(len(labels)), labels)))
    fitted, errors = [], np.zeros(len(penalties))
    for fold in np.unique(folds):
        held = folds == fold
        seen, offset = inputs[~held], targets[~held].mean(axis=0)
        seen -= (centre := seen.mean(axis=0))
        spreads, axes = np.linalg.eigh(seen.T @ seen)
        pull, unseen = ((targets[~held].T @ seen) @ axes).T, (inputs[held] - centre) @ axes
        weights = partial(_weights, pull, spreads)
        for index, penalty in enumerate(penalties.tolist()):
            errors[index] += np.square(unseen @ weights(penalty) + offset - targets[held]).sum()
        fitted.append((held, unseen, weights, offset))
    scores, best = np.empty(targets.shape, np.float32), float(penalties[errors.argmin()])
    for held, unseen, weights, offset in fitted:
        scores[held] = unseen @ weights(best) + offset
    return scores


def _weights(pull: np.ndarray, spreads: np.ndarray, penalty: float) -> np.ndarray:
    return pull / (spreads[:, None] + penalty)
