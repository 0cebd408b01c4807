"""Feature distortion: how far adaptation moved the features."""

import numpy as np


def linear_cka(before: np.ndarray, after: np.ndarray) -> float:
    """Return linear CKA (Kornblith et al. 2019) between two sets of features of the same images."""
    if np.array_equal(before, after):
        return 1.0
    x, y = (features - features.mean(axis=0, dtype=float) for features in (before, after))
    scale = np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)
    return float(np.linalg.norm(x.T @ y) ** 2 / scale) if scale else 0.0
