"""The Pareto front: the candidates that no other matches on every objective and beats on one."""

import numpy as np

_BLOCK = 128


def dominated(utilities: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that another row dominates. Higher utilities are better.

    Only a row with a larger sum can dominate, and if any does, so does one on the front. So the
    rows are taken in order of their sums, a block at a time, and compared with their own block and
    the front so far.
    """
    sums = utilities.sum(axis=1, dtype=float)
    order, columns = np.argsort(-sums), np.ascontiguousarray(utilities.T)
    beaten, front = np.zeros(len(utilities), bool), order[:0]
    for start in range(0, len(utilities), _BLOCK):
        block = order[start : start + _BLOCK]
        others = np.concatenate([front, block])
        beats = sums[others] > sums[block, None]
        for column in columns:
            beats &= column[others] >= column[block, None]
        beaten[block] = beats.any(axis=1)
        front = others[~beaten[others]]
    return beaten


def ranks(utilities: np.ndarray) -> np.ndarray:
    """Return each row's Pareto rank: 1 on the front, 2 on the front of the rest, and so on."""
    found = np.zeros(len(utilities), int)
    for row in np.argsort(-utilities.sum(axis=1)):
        betters = (utilities >= utilities[row]).all(1) & (utilities > utilities[row]).any(1)
        found[row] = 1 + found[betters].max(initial=0)
    return found
