"""Anomaly detection metrics. A higher score means more anomalous, and anomalies are positive."""

import numpy as np


def auroc(normal: np.ndarray, anomalous: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score  # It is slow to import, and `pareto` has no need.

    return float(roc_auc_score(*_labels_and_scores(normal, anomalous)))


def detection_metrics(normal: np.ndarray, anomalous: np.ndarray) -> dict[str, float]:
    """Return `auroc`, `aupr`, and `fpr95`: the false positive rate at a recall of 95%."""
    from sklearn.metrics import average_precision_score, roc_curve

    labels, scores = _labels_and_scores(normal, anomalous)
    false_positive_rates, recalls, _ = roc_curve(labels, scores, drop_intermediate=False)
    return {
        "auroc": auroc(normal, anomalous),
        "aupr": float(average_precision_score(labels, scores)),
        "fpr95": float(false_positive_rates[recalls >= 0.95][0]),
    }


def placements(normal: np.ndarray, anomalous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return DeLong's placement values of the normal and the anomalous images.

    The mean of either array is the AUROC, and their spreads give its confidence interval.
    """
    return 1 - _fraction_below(normal, anomalous), _fraction_below(anomalous, normal)


def _fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return, for each value, the fraction of `others` below it, with ties counting half."""
    others = np.sort(others)
    below = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return below / (2 * len(others))


def _labels_and_scores(normal: np.ndarray, anomalous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat([0, 1], [len(normal), len(anomalous)]), np.concatenate([normal, anomalous])
