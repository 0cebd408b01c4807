"""Which ensembles can be expected to do best, judging by their members alone.

A few hundred images cannot rank a dozen probes and ensembles, and the one with the best score is
mostly the luckiest. But the mean of two good probes is nearly always better than either.
"""

import numpy as np

from evaluation.analysis.statistics import RunStats

_MOST_ERRORS = 2  # A member with more than this many times the errors of the best holds it back.
_SLACK = 0.02  # Near a perfect score, a few images would otherwise decide that.


def promising_ensembles(stats: RunStats, accuracy: str, among: np.ndarray) -> np.ndarray:
    """Return a mask of the ensembles that have the best two probes, and no much weaker one.

    Those two are the pair `among` these candidates whose members have the highest `accuracy`.
    """
    errors = 1 - stats.means[accuracy].to_numpy() / stats.maxima[accuracy]
    ensembles = {row: own for row, own in stats.candidates.members.items() if among[row]}
    found = np.zeros(len(among), bool)
    if pairs := [own for own in ensembles.values() if len(own) == 2]:
        best = min(pairs, key=lambda own: (errors[own].sum().round(12), sorted(stats.names[own])))
        limit = _MOST_ERRORS * errors[best].min() + _SLACK
        for row, own in ensembles.items():
            found[row] = set(best) <= set(own) and errors[own].max() <= limit
    return found
