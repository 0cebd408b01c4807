"""Random generators that depend on what they are for, never on what ran before."""

import hashlib

import numpy as np


def generator(*purpose: str | int) -> np.random.Generator:
    """The generator for a purpose such as (seed, "probe", epoch)."""
    digest = hashlib.sha256("/".join(map(str, purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
