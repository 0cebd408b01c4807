"""A measure of confidence that stays precise however large the logits are."""

import numpy as np
from scipy.special import logsumexp


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Return the top logit minus the log-sum-exp of the others, for each row.

    Its sigmoid is the top probability. Softmax rounds to 1 at large margins and so ties the scores,
    which log-odds do not.
    """
    others = logits.astype(float)
    others[np.arange(len(logits)), logits.argmax(axis=1)] = -np.inf
    return (logits.max(axis=1) - logsumexp(others, axis=1)).astype(np.float32)
