"""Finding leaks between sets: exact copies, near copies, shared groups and shared ids."""

import hashlib
import json
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.cache import atomic_folder, cache_folder
from adaptation.errors import first_few, plural
from adaptation.images.near_copies import VERSION, near_copies
from adaptation.names import SPLITS
from adaptation.sources.listing import ID, Listing
from orchestrator.inputs.splits import Split, Splits

_PAIRS, _FEWEST, _MOST = 3_000_000, 50, 500  # The bounds of `sample_size`.
_CHUNK = 2048
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")  # Its augmented exports differ only in this.


def leaks(splits: Splits) -> list[str]:
    warnings = []
    for (role, first), (other_role, second) in combinations(splits.with_roles, 2):
        if role in SPLITS:
            warnings += _copies(first, second)
        if other_role in SPLITS:
            warnings += _shared_groups(first, second)
    for split in compared_with_train(splits):
        warnings += _altered_copies(splits.train, split)
    return warnings + _shared_ids(splits)


def compared_with_train(splits: Splits) -> list[Split]:
    """Return the sets that are searched for near copies.

    The catalogue's arrays are used as published.
    """
    others = (splits.validation, splits.test, *splits.ood)
    own = [split for split in others if not split.listing.from_catalogue]
    return [] if splits.train.listing.from_catalogue else own


def sample_size(train: Split, split: Split) -> int:
    """Return how many of a set's images are compared with the training set for near copies."""
    return min(int(np.clip(_PAIRS // len(train.listing), _FEWEST, _MOST)), len(split.listing))


def _copies(first: Split, second: Split) -> list[str]:
    ours = first.listing.table[["image", "digest"]].drop_duplicates("digest")
    pairs = second.listing.table[["image", "digest"]].merge(ours, on="digest")
    if pairs.empty:
        return []
    same_file = pairs.image_x == pairs.image_y
    examples = first_few(
        pairs.image_x.where(same_file, pairs.image_x + " = " + pairs.image_y).tolist(), 3
    )
    return [f"Leak: {second.name} repeats {len(pairs):,} of {first.name}'s images: {examples}."]


def _altered_copies(train: Split, split: Split) -> list[str]:
    # Listings are in the order of their hashes, so the first images are a random sample.
    sample, ours = split.listing[: sample_size(train, split)], train.listing.table
    theirs, originals = sample.table, ours.image.to_numpy()
    exported = dict(zip(_export_names(ours), originals, strict=True)) | {"": None}
    alike = [originals[row] if row >= 0 else None for row in _matches(sample, train.listing)]
    rows = zip(
        theirs.image, _export_names(theirs), alike, theirs.digest.isin(ours.digest), strict=True
    )
    pairs = [
        f"{image} and {original}"
        for image, name, similar, exact in rows
        if (original := exported.get(name) or similar) and not exact
    ]
    if not pairs:
        return []
    tested = f"{len(sample):,}{' sampled' if len(sample) < len(split.listing) else ''}"
    return [
        f"Possible leak: train has what looks like a near copy of {len(pairs):,} of the {tested} "
        f"images of {split.name}, such as {'; '.join(pairs[:2])}. If they are copies, give "
        "them one group in a table, or keep only the originals."
    ]


def _export_names(table: pd.DataFrame) -> list[str]:
    """Return "class/original name" for each image that Roboflow exported, and "" for others."""
    return [
        f"{label}/{_ROBOFLOW.sub('', Path(image).name)}" if _ROBOFLOW.search(image) else ""
        for image, label in zip(table.image, table.label, strict=True)
    ]


def _matches(sample: Listing, train: Listing) -> list[int]:
    """Return the result of `near_copies`. It is cached, as every run checks its data again."""
    digests = f"{VERSION} {sample.table.digest.str.cat()} {train.table.digest.str.cat()}"
    folder = cache_folder() / "near-copies" / hashlib.sha256(digests.encode()).hexdigest()[:32]
    if not folder.exists():
        chunks = (train[i : i + _CHUNK].thumbnails() for i in range(0, len(train), _CHUNK))
        found = near_copies(sample.thumbnails(), chunks)
        with atomic_folder(folder) as draft:
            (draft / "rows.json").write_text(json.dumps(found))
    return json.loads((folder / "rows.json").read_bytes())


def _shared_groups(first: Split, second: Split) -> list[str]:
    shared = sorted((set(first.listing.table.group) & set(second.listing.table.group)) - {""})
    if not shared:
        return []
    return [f"Leak: {first.name} and {second.name} share the groups {first_few(shared)}."]


def _shared_ids(splits: Splits) -> list[str]:
    train, warnings = splits.train.listing.table, []
    held = [split.listing.table for split in (splits.validation, splits.test)]
    for column in (name for name in train if name.startswith(ID)):
        seen, name = set(train[column]) - {""}, column.removeprefix(ID)
        if crossing := sum(table[column].isin(seen).sum() for table in held if column in table):
            warnings.append(
                f'The unused column "{name}" repeats: train has the same value as '
                f"{plural(crossing, 'image')} of validation and test. If images with one value "
                f"belong together, add columns: {{group: {json.dumps(name, ensure_ascii=False)}}}."
            )
    return warnings
