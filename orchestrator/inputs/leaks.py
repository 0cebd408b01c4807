"""What crosses between sets: copies, near copies, groups, and ids that may be groups."""

import hashlib
import json
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.data.downloads import building, cache_folder
from adaptation.data.listing import ID, Listing
from adaptation.data.near_copies import VERSION, near_copies
from adaptation.data.usual_names import SPLITS
from adaptation.errors import counted, some
from orchestrator.inputs.image_sets import Part, Survey

_PAIRS, _FEWEST, _MOST = 3_000_000, 50, 500  # They bound the images of a set that are compared.
_CHUNK = 2048
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")  # Its augmented exports differ only in this.


def leaks(survey: Survey) -> list[str]:
    warnings = []
    for (role, first), (other_role, second) in combinations(survey.parts, 2):
        if role in SPLITS:
            warnings += _copies(first, second)
        if other_role in SPLITS:
            warnings += _shared_groups(first, second)
    for part in compared_with_train(survey):
        warnings += _altered_copies(survey.train, part)
    return warnings + _shared_ids(survey)


def compared_with_train(survey: Survey) -> list[Part]:
    """The sets that are searched for near copies. The catalogue's arrays are used as published."""
    parts = (
        [] if survey.train.listing.from_catalogue else [survey.validation, survey.test, *survey.ood]
    )
    return [part for part in parts if not part.listing.from_catalogue]


def sample_size(train: Part, part: Part) -> int:
    return min(int(np.clip(_PAIRS // len(train.listing), _FEWEST, _MOST)), len(part.listing))


def _copies(first: Part, second: Part) -> list[str]:
    ours = first.listing.table[["image", "digest"]].drop_duplicates("digest")
    pairs = second.listing.table[["image", "digest"]].merge(ours, on="digest")
    if pairs.empty:
        return []
    same_file = pairs.image_x == pairs.image_y
    examples = some(
        pairs.image_x.where(same_file, pairs.image_x + " = " + pairs.image_y).tolist(), 3
    )
    return [f"Leak: {second.name} repeats {len(pairs):,} of {first.name}'s images: {examples}."]


def _altered_copies(train: Part, part: Part) -> list[str]:
    # Listings are in the order of their hashes, so the first images are a random sample.
    sample, ours = part.listing[: sample_size(train, part)], train.listing.table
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
    tested = f"{len(sample):,}{' sampled' if len(sample) < len(part.listing) else ''}"
    return [
        f"Possible leak: train has what looks like a near copy of {len(pairs):,} of the {tested} "
        f"images of {part.name}, such as {'; '.join(pairs[:2])}. If they are copies, give them one "
        "group in a table, or keep only the originals."
    ]


def _export_names(table: pd.DataFrame) -> list[str]:
    """For an image that Roboflow exported, its class and the name of its original."""
    return [
        f"{label}/{_ROBOFLOW.sub('', Path(image).name)}" if _ROBOFLOW.search(image) else ""
        for image, label in zip(table.image, table.label, strict=True)
    ]


def _matches(sample: Listing, train: Listing) -> list[int]:
    """`near_copies`, cached, since a sweep is checked each time that it is run."""
    digests = f"{VERSION} {sample.table.digest.str.cat()} {train.table.digest.str.cat()}"
    folder = cache_folder() / "near-copies" / hashlib.sha256(digests.encode()).hexdigest()[:32]
    if not folder.exists():
        chunks = (
            train[start : start + _CHUNK].thumbnails() for start in range(0, len(train), _CHUNK)
        )
        found = near_copies(sample.thumbnails(), chunks)
        with building(folder) as draft:
            (draft / "rows.json").write_text(json.dumps(found))
    return json.loads((folder / "rows.json").read_bytes())


def _shared_groups(first: Part, second: Part) -> list[str]:
    shared = sorted((set(first.listing.table.group) & set(second.listing.table.group)) - {""})
    if not shared:
        return []
    return [f"Leak: {first.name} and {second.name} share the groups {some(shared)}."]


def _shared_ids(survey: Survey) -> list[str]:
    train, warnings = survey.train.listing.table, []
    held = [part.listing.table for part in (survey.validation, survey.test)]
    for column in (name for name in train if name.startswith(ID)):
        seen, name = set(train[column]) - {""}, column.removeprefix(ID)
        if crossing := sum(table[column].isin(seen).sum() for table in held if column in table):
            warnings.append(
                f'The unused column "{name}" repeats: train has the same value as '
                f"{counted(crossing, 'image')} of validation and test. If images with one value "
                f"belong together, add columns: {{group: {json.dumps(name, ensure_ascii=False)}}}."
            )
    return warnings
