"""Seeded, stratified draws from a listing."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from adaptation.data.listing import Listing
from adaptation.errors import InputError
from adaptation.seeding import generator


def subset(listing: Listing, limit: int | None, seed: int) -> Listing:
    """At most `limit` images, in the listing's class proportions."""
    if limit is None or limit >= len(listing):
        return listing
    labels = listing.table.label
    shuffled = labels.iloc[generator(seed, "limit").permutation(len(labels))]
    kept = shuffled.groupby(shuffled).cumcount() < shuffled.map(_quotas(labels, limit))
    return listing[kept.reindex(labels.index)]


def hold_out(listing: Listing, count: int, seed: int, purpose: str) -> tuple[Listing, Listing]:
    """(kept, held): about `count` images held out, with units whole and every class kept.

    Units are taken in random order wherever that brings the classes nearer to their quotas.
    Without groups or copies, the quotas are met exactly.
    """
    table = listing.table
    units: dict[str, Counter[str]] = defaultdict(Counter)
    for unit, label in zip(table.unit, table.label, strict=True):
        units[unit][label] += 1
    wanted, left = _quotas(table.label, count), Counter(table.label)

    def gain(unit: str) -> float:
        """The fall in squared distance to the quotas if this unit is held out."""
        if any(n >= left[label] for label, n in units[unit].items()):
            return -np.inf
        return sum(n * (2 * wanted[label] - n) for label, n in units[unit].items())

    held, names = set(), list(units)
    for index in generator(seed, purpose).permutation(len(names)):
        if gain(unit := names[index]) > 0:
            held.add(unit)
            wanted.subtract(units[unit])
            left.subtract(units[unit])
    if not held:
        nearest = max(names, key=gain)
        if gain(nearest) == -np.inf:
            raise InputError(
                f"no {purpose} images can be split from {len(table)} images in {len(names)} "
                f"groups without emptying a class. Add images, or give data.{purpose} a source."
            )
        held.add(nearest)
    mask = table.unit.isin(held)
    return listing[~mask], listing[mask]


def _quotas(labels: pd.Series, count: int) -> Counter[str]:
    """`count` shared out among the classes by the largest remainder."""
    sizes = labels.value_counts().sort_index() * count
    quotas, remainders = sizes // len(labels), sizes % len(labels)
    quotas[remainders.nlargest(count - quotas.sum()).index] += 1
    return Counter(quotas.to_dict())
