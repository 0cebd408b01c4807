"""Dividing a source's images among shards, so that those already stored are not decoded again."""

import hashlib
import io
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from adaptation.seeding import ids_of
from adaptation.steps import Shard
from orchestrator.inputs.splits import Split
from orchestrator.planning.decisions import Records
from orchestrator.store.store import Damaged, Store

_PIXELS = 2**22  # A backbone takes a few seconds for this many, which is worth a trial.
_IMAGES = 512
_MOST_SHARDS = 64

StoredShards = dict[str, np.ndarray]  # The ids of each stored shard's images, by its key.


def shard_size(images: int, image_size: int) -> int:
    """Return how many images go in a shard, for a sweep with this many in all."""
    return max(min(_PIXELS // image_size**2, _IMAGES), math.ceil(images / _MOST_SHARDS), 1)


def stored_shards(records: Records, store: Store) -> StoredShards:
    """Return the shards that are in the store, the largest first."""
    found = {}
    for key in sorted(key for key in records if key.startswith(f"{Shard.kind}-")):
        with suppress(Damaged):
            found[key] = np.load(io.BytesIO(store.read(records[key], "ids.npy")))
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


class Sharding:
    """The shards of a source's images: the `stored` ones that fit, and new ones for the rest.

    A stored shard fits if all its images are still in the source, and were decoded as they would be
    now. `rows` has the positions in the source of each shard's images.
    """

    def __init__(self, source: Split, size: int, stored: StoredShards) -> None:
        self._source, self.ids = source, ids_of(source.listing.table.digest)
        missing = ~pd.Index(self.ids).duplicated()
        positions = pd.Series(np.flatnonzero(missing), self.ids[missing])
        self.rows: dict[Shard, np.ndarray] = {}
        for key, ids in stored.items():
            rows = positions.reindex(ids, fill_value=-1).to_numpy()
            if rows.min() >= 0 and missing[rows].all() and (shard := self._shard(rows)).key == key:
                self.rows[shard], missing[rows] = rows, False
        if count := math.ceil(missing.sum() / size):
            parts = np.array_split(np.flatnonzero(missing), count)
            self.rows |= {self._shard(rows): rows for rows in parts}
        self.shards = tuple(sorted(self.rows, key=lambda shard: shard.key))

    def images(self, rows: np.ndarray) -> Split:
        listing = self._source.listing
        return replace(self._source, listing=replace(listing, table=listing.table.iloc[rows]))

    def _shard(self, rows: np.ndarray) -> Shard:
        part = self.images(rows)
        content = hashlib.sha256(part.listing.table.digest.str.cat().encode()).hexdigest()
        return Shard(content, len(rows), part.side, part.fit, part.range_used)
