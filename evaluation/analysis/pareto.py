"""The Pareto front: the entrants that no other matches on every objective and beats on one."""

import numpy as np

_BLOCK = 128


def dominated(gains: np.ndarray) -> np.ndarray:
    """For each row of gains (higher is better), whether another row dominates it.

    Only a row with a larger sum can, and then so does one on the front. So the rows are taken by
    their sums, a block at a time, and compared with their block and the front so far.
    """
    sums = gains.sum(axis=1, dtype=float)
    order, columns = np.argsort(-sums), np.ascontiguousarray(gains.T)
    beaten, front = np.zeros(len(gains), bool), order[:0]
    for start in range(0, len(gains), _BLOCK):
        block = order[start : start + _BLOCK]
        others = np.concatenate([front, block])
        beats = sums[others] > sums[block, None]
        for column in columns:
            beats &= column[others] >= column[block, None]
        beaten[block] = beats.any(axis=1)
        front = others[~beaten[others]]
    return beaten


def ranks(gains: np.ndarray) -> np.ndarray:
    """1 on the front, 2 on the front of the rest, and so on."""
    found = np.zeros(len(gains), int)
    for row in np.argsort(-gains.sum(axis=1)):
        betters = (gains >= gains[row]).all(axis=1) & (gains > gains[row]).any(axis=1)
        found[row] = 1 + found[betters].max(initial=0)
    return found
