"""Shrinking each protocol's seed variance towards similar protocols', as in limma (Smyth 2004).

The true variances come from one scaled inverse chi-square prior, which has a common variance and a
weight in degrees of freedom. limma takes its estimates of those two as known, which is right for
thousands of genes. A sweep has few protocols, so here they are averaged over by their likelihood,
and a protocol with no similar ones gets Student's t.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, polygamma, softmax

from adaptation.methods.protocols import Protocol

_WEIGHTS = np.geomspace(2, 64, 11)
_COMMON = np.exp(np.arange(-8, 20, 0.125))  # Times the median variance.
_FLOOR = 0.01  # Times the median. Accuracies are counts, so two seeds often tie by chance.
_DOF_GRID = np.geomspace(1e4, 0.5, 400)
_MIN_DOF = 4  # With this many, a base protocol's variants form a family of their own.


class Family(NamedTuple):
    """A mask of protocols with similar seed noise, and the degrees of freedom that it `needs`."""

    members: np.ndarray
    needs: int


def families_of(protocols: Sequence[Protocol | None], backbones: Sequence[str]) -> list[Family]:
    """Return the families, from the widest to the narrowest.

    The wide ones are probes, fine-tuned protocols and unknown names. The narrow ones are the
    variants of one base protocol on one backbone. Fine-tuning varies more than probing, and more
    from a random head than from a probe's.
    """
    kinds = np.array([str(protocol and protocol.fine_tunes) for protocol in protocols])
    bases = np.array([protocol.base if protocol else "" for protocol in protocols])
    wide = [Family(kinds == kind, 0) for kind in set(kinds)]
    related = {(base, backbone) for base, backbone in zip(bases, backbones, strict=True) if base}
    owners = np.array(backbones)
    return wide + [Family((bases == base) & (owners == owner), _MIN_DOF) for base, owner in related]


def shrunk_variances(
    variances: np.ndarray, dof: np.ndarray, families: Sequence[Family]
) -> tuple[np.ndarray, np.ndarray]:
    """Return variances and degrees of freedom, each moderated in its narrowest usable family."""
    found = np.zeros((2, len(variances)))
    for members, needs in families:
        if dof[members].sum() >= needs:
            found[:, members] = moderated(variances[members], dof[members])
    return found[0], found[1]


def moderated(variances: np.ndarray, dof: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each protocol's moderated variance and degrees of freedom, given its own.

    A protocol with one seed gets the common variance, or NaN if no protocol has more. No variance
    is shrunk below the protocol's own, so that an unstable one never looks stable.
    """
    own = np.where(dof > 0, variances, 0)
    if not (own > 0).any():
        return np.full(len(own), 0 if dof.any() else np.nan), np.full(len(own), np.inf)
    median = np.median(own[own > 0])

    # The axes are (weights, common variances, protocols).
    weights, common = _WEIGHTS[:, None, None], _COMMON[:, None]
    halves = (weights + dof) / 2
    log_rates = np.log((weights * common + dof * np.maximum(own / median, _FLOOR)) / 2)
    prior = weights / 2 * np.log(weights * common / 2) - gammaln(weights / 2)
    likelihoods = (prior + gammaln(halves) - halves * log_rates).sum(axis=2, keepdims=True)
    chances = softmax(likelihoods)

    # The one scaled inverse chi-square whose logarithm has the mixture's mean and variance.
    logs = log_rates - digamma(halves)
    mean = (chances * logs).sum(axis=(0, 1))
    spread = (chances * ((logs - mean) ** 2 + polygamma(1, halves))).sum(axis=(0, 1))
    half = np.exp(np.interp(np.log(spread), *np.log([polygamma(1, _DOF_GRID / 2), _DOF_GRID / 2])))
    return np.maximum(median * np.exp(mean + digamma(half)) / half, own), 2 * half
