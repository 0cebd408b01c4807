"""Random generators that are seeded by their purpose, and so never depend on what ran before."""

import hashlib

import numpy as np


def generator(*purpose: str | int) -> np.random.Generator:
    """Return the generator for a purpose such as (seed, "probe", epoch)."""
    digest = hashlib.sha256("/".join(map(str, purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
