"""Seeded, stratified subsets and splits of a listing."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from adaptation.seeding import generator
from adaptation.sources.listing import Listing


@dataclass(frozen=True)
class Splitter:
    """Draws subsets and splits that depend only on the seed and the listing."""

    seed: int

    def subset(self, listing: Listing, limit: int | None) -> Listing:
        """Return at most `limit` images, in the listing's class proportions."""
        if limit is None or limit >= len(listing):
            return listing
        labels = listing.table.label
        shuffled = labels.iloc[generator(self.seed, "limit").permutation(len(labels))]
        quotas = self._quotas(labels, limit, "limit")
        kept = shuffled.groupby(shuffled).cumcount() < shuffled.map(quotas)
        return listing[kept.reindex(labels.index)]

    def hold_out(self, listing: Listing, count: int, purpose: str) -> tuple[Listing, Listing]:
        """Return (the rest, about `count` held-out images). No unit is split, and no class emptied.

        Units are taken in random order wherever that brings the classes nearer to their quotas.
        Without groups or copies, the quotas are met exactly.
        """
        table = listing.table
        units: dict[str, Counter[str]] = defaultdict(Counter)
        for unit, label in zip(table.unit, table.label, strict=True):
            units[unit][label] += 1
        wanted, left = self._quotas(table.label, count, purpose), Counter(table.label)

        def gain(unit: str) -> float:
            """Return the fall in squared distance to the quotas if this unit is held out."""
            if any(n >= left[label] for label, n in units[unit].items()):
                return -np.inf
            return sum(n * (2 * wanted[label] - n) for label, n in units[unit].items())

        held, names = set(), list(units)
        for index in generator(self.seed, purpose).permutation(len(names)):
            if gain(unit := names[index]) > 0:
                held.add(unit)
                wanted.subtract(units[unit])
                left.subtract(units[unit])
        if not held:
            nearest = max(names, key=gain)
            if gain(nearest) == -np.inf:
                raise InputError(
                    f"there is too little to measure with: no {purpose} images can be split from "
                    f"{len(table):,} images in {len(names):,} groups without emptying a class. Add "
                    f"images of other things, or give data.{purpose} a source."
                )
            held.add(nearest)
        mask = table.unit.isin(held)
        return listing[~mask], listing[mask]

    def _quotas(self, labels: pd.Series, count: int, purpose: str) -> Counter[str]:
        """Divide `count` among the classes in proportion, by the largest remainder method."""
        sizes = labels.value_counts().sort_index() * count
        sizes = sizes.iloc[generator(self.seed, purpose, "ties").permutation(len(sizes))]
        quotas, remainders = sizes // len(labels), sizes % len(labels)
        quotas[remainders.nlargest(count - quotas.sum()).index] += 1
        return Counter(quotas.to_dict())
