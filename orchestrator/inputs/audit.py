"""The audit: what is in the data, and what in it would make the results misleading."""

from itertools import combinations

import pandas as pd

from adaptation.errors import some
from orchestrator.inputs.image_sets import Part, Survey

_SPLITS = {"train", "validation", "test"}


def audit(survey: Survey) -> list[str]:
    """A warning for each leak between sets, and for each doubtful thing within one."""
    warnings = []
    for (role, first), (other_role, second) in combinations(survey.parts, 2):
        if role in _SPLITS:
            warnings += _copies(first, second)
        if other_role in _SPLITS:
            warnings += _shared_groups(first, second)
    for role, part in survey.parts:
        warnings += _conflicting_labels(part)
        absent = sorted(set(part.classes) - set(part.listing.table.label))
        if absent and role in _SPLITS:
            warnings.append(f"{part.name} has no image of {some(absent)}.")
        if role == "ood" and part.side > survey.train.side:
            warnings.append(
                f"{part.name} is sharper than the training images ({part.side} px against "
                f"{survey.train.side}), which can raise its accuracy."
            )
    return warnings


def _copies(first: Part, second: Part) -> list[str]:
    ours = first.listing.table.drop_duplicates("digest")
    pairs = second.listing.table.merge(ours, on="digest")
    if pairs.empty:
        return []
    same_file = pairs.image_x == pairs.image_y
    examples = some(
        pairs.image_x.where(same_file, pairs.image_x + " = " + pairs.image_y).tolist(), 3
    )
    return [f"Leak: {second.name} repeats {len(pairs):,} of {first.name}'s images: {examples}."]


def _shared_groups(first: Part, second: Part) -> list[str]:
    shared = sorted((set(first.listing.table.group) & set(second.listing.table.group)) - {""})
    if not shared:
        return []
    return [f"Leak: {first.name} and {second.name} share the groups {some(shared)}."]


def _conflicting_labels(part: Part) -> list[str]:
    distinct = part.listing.table.drop_duplicates(["digest", "label"])
    images = distinct.image[distinct.digest.duplicated(keep=False)].tolist()
    if not images:
        return []
    return [f"{part.name} holds copies of an image under different classes: {some(images, 4)}."]


def set_sizes(survey: Survey) -> pd.DataFrame:
    return pd.DataFrame(
        [(p.name, role, len(p.listing), p.dropped, f"{p.side} px") for role, p in survey.parts],
        columns=["set", "role", "images", "dropped", "stored at"],
    )


def class_counts(survey: Survey) -> pd.DataFrame:
    """Images of each class (rows) in each labelled set (columns)."""
    parts = [part for _, part in survey.parts if part.classes]
    counts = [part.listing.table.label.value_counts().rename(part.name) for part in parts]
    return pd.concat(counts, axis=1).reindex(survey.train.classes).fillna(0).astype(int)


def splits_table(survey: Survey) -> pd.DataFrame:
    """Which image went where."""
    tables = [
        part.listing.table[["image", "label", "group", "digest"]].assign(
            split=role, dataset=part.name
        )
        for role, part in survey.parts
    ]
    return pd.concat(tables, ignore_index=True).rename(columns={"image": "path"})
