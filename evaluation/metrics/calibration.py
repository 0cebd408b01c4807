"""Calibration: how far confidence is from accuracy, and the temperature that closes the gap."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp

BIN_SIZE = 100
_TEMPERATURE_SPREAD = 0.5  # The standard deviation of the prior on the temperature's logarithm.


def _bin_gaps(correct: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return confidence minus accuracy in each prediction's bin. The last bin has the remainder."""
    ranks = np.empty(len(correct), int)
    ranks[np.argsort(log_odds, kind="stable")] = np.arange(len(correct))
    bins = np.minimum(ranks // BIN_SIZE, max(len(correct) // BIN_SIZE - 1, 0))
    residuals = expit(log_odds, dtype=float) - correct
    return (np.bincount(bins, residuals) / np.bincount(bins))[bins]


def rms_error(correct: np.ndarray, log_odds: np.ndarray) -> float:
    """Return the RMS calibration error over bins of 100 predictions, in order of confidence."""
    return float(np.sqrt(np.mean(_bin_gaps(correct, log_odds) ** 2)))


def rms_terms(correct: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return a term for each prediction, whose mean is the RMS error and whose spread is its noise.

    The terms linearise the error, with the bins held fixed.
    """
    gaps = _bin_gaps(correct, log_odds)
    error = np.sqrt(np.mean(gaps**2))
    residuals = expit(log_odds, dtype=float) - correct
    return gaps * (residuals - gaps / 2) / (error or 1) + error / 2


def reliability(correct: np.ndarray, log_odds: np.ndarray, bins: int = 15) -> pd.DataFrame:
    """Return the mean `confidence`, `accuracy` and count `n` of each occupied equal-width bin."""
    confidence = expit(log_odds, dtype=float)
    index = np.minimum((confidence * bins).astype(int), bins - 1)
    counts = np.bincount(index)
    used = np.flatnonzero(counts)
    sums = {"confidence": np.bincount(index, confidence), "accuracy": np.bincount(index, correct)}
    means = {name: total[used] / counts[used] for name, total in sums.items()}
    return pd.DataFrame({"bin": used, **means, "n": counts[used]})


def expected_error(correct: np.ndarray, log_odds: np.ndarray) -> float:
    """Return the expected calibration error over 15 bins of equal width (Guo et al. 2017)."""
    bins = reliability(correct, log_odds)
    return float(np.average((bins.confidence - bins.accuracy).abs(), weights=bins.n))


def log_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]


def fit_temperature(labels: np.ndarray, logits: np.ndarray, groups: float) -> float:
    """Return the temperature of least log loss, shrunk towards 1 if there are few `groups`.

    That is the number of independent observations among the predictions. As in Platt (1999), each
    label counts as wrong with a chance of 1 / (groups + 2). Otherwise a model with no wrong
    prediction here would stay certain of everything.
    """
    logits, doubt = logits.astype(float), 1 / (groups + 2)
    is_label = np.arange(logits.shape[1]) == labels[:, None]

    def cost(log: float) -> float:
        scaled = logits / np.exp(log)
        own, others = scaled[is_label], logsumexp(np.where(is_label, -np.inf, scaled), axis=1)
        losses = np.logaddexp(own, others) - (1 - doubt) * own - doubt * others
        return losses.mean() + (log / _TEMPERATURE_SPREAD) ** 2 / (2 * groups)

    return float(np.exp(minimize_scalar(cost, bounds=(-5, 12)).x))
