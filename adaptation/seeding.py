"""Random generators that are seeded by their purpose, and so never depend on what ran before."""

import hashlib
from collections.abc import Iterable

import numpy as np


def generator(*purpose: str | int) -> np.random.Generator:
    """Return the generator for a purpose such as (seed, "probe", epoch)."""
    digest = hashlib.sha256("/".join(map(str, purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def hashed(ids: np.ndarray, *purpose: str | int) -> np.ndarray:
    """Return a random uint64 for each uint64 id, which depends only on that id and the purpose."""
    from pandas.util import hash_array

    return hash_array(ids ^ generator(*purpose).integers(2**64, dtype=np.uint64))


def ids_of(names: Iterable[str]) -> np.ndarray:
    """Return a uint64 id for each name, such as an image's digest or its unit."""
    from pandas.util import hash_array

    return hash_array(np.array(list(names), dtype=object))
