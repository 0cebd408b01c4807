"""Anomaly detection. Scores are higher for what looks more anomalous; anomalies are positive."""

import numpy as np


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of `others` below it, with ties counting half."""
    others = np.sort(others)
    below = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return below / (2 * len(others))


def placements(normal: np.ndarray, anomalous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's placement values for both sides. The mean of either is the AUROC."""
    return 1 - _share_below(normal, anomalous), _share_below(anomalous, normal)


def auroc(normal: np.ndarray, anomalous: np.ndarray) -> float:
    return float(_share_below(anomalous, normal).mean())


def _flagged(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(scores) - np.searchsorted(np.sort(scores), thresholds, "left")


def average_precision(normal: np.ndarray, anomalous: np.ndarray) -> float:
    """AUPR: the mean precision at the threshold of each anomaly."""
    found = _flagged(anomalous, anomalous)
    return float(np.mean(found / (found + _flagged(normal, anomalous))))


def false_alarms(normal: np.ndarray, anomalous: np.ndarray) -> float:
    """FPR95: the share of normal images flagged where 95% of anomalies are."""
    return float(np.mean(normal >= np.sort(anomalous)[len(anomalous) // 20]))
