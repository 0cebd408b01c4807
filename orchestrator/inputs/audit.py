"""The audit: what is in the data, and what in it would make the results misleading."""

import pandas as pd

from evaluation.formatting import joined
from orchestrator.inputs.cells import small_test_cells
from orchestrator.inputs.data_warnings import data_warnings
from orchestrator.inputs.leaks import compared_with_train, leaks, sample_size
from orchestrator.inputs.splits import Splits


def audit(splits: Splits) -> list[str]:
    """Return all warnings on the data: from reading it, on leaks between sets, and within a set."""
    return [*splits.warnings, *leaks(splits), *data_warnings(splits), *small_test_cells(splits)]


def what_was_tested(splits: Splits) -> list[str]:
    """Return sentences that say which leaks were searched for, and in how many images."""
    lines = ["Every image was decoded, and every set searched for exact copies from the splits."]
    extents = []
    for split in compared_with_train(splits):
        count, total = sample_size(splits.train, split), len(split.listing)
        extents.append(f"{split.name} ({'all' if count == total else f'{count:,} of {total:,}'})")
    if extents:
        lines.append(
            f"Searched for flipped, cropped or resized copies from train: {joined(extents)}."
        )
    main_splits = splits.train, splits.validation, splits.test
    grouped = [split.name for split in main_splits if (split.listing.table.group != "").any()]
    if len(grouped) > 1:
        return [*lines, f"Groups were compared between {joined(grouped)}."]
    return [*lines, "Groups were not compared: for that, the splits need a table's columns.group."]


def image_counts(splits: Splits) -> dict[str, int]:
    """Return each set's size by its name.

    A repeated name gets its role in front, as in ood/test.
    """
    counts: dict[str, int] = {}
    for role, split in splits.with_roles:
        counts[f"{role}/{split.name}" if split.name in counts else split.name] = len(split.listing)
    return counts


def set_sizes(splits: Splits) -> pd.DataFrame:
    return pd.DataFrame(
        [
            (p.name, role, len(p.listing), p.dropped, f"{p.side} px")
            for role, p in splits.with_roles
        ],
        columns=["set", "role", "images", "dropped", "stored at"],
    )


def class_counts(splits: Splits) -> pd.DataFrame:
    """Return the number of images of each class (rows) in each labelled set (columns)."""
    labelled = [split for _, split in splits.with_roles if split.classes]
    counts = [split.listing.table.label.value_counts().rename(split.name) for split in labelled]
    return pd.concat(counts, axis=1).reindex(splits.train.classes).fillna(0).astype(int)


def splits_table(splits: Splits) -> pd.DataFrame:
    """Return the rows of splits.parquet, which says which set each image is in."""
    tables = [
        split.listing.table[["image", "label", "group", "digest", "subgroup"]].assign(
            split=role, dataset=split.name
        )
        for role, split in splits.with_roles
    ]
    return pd.concat(tables, ignore_index=True).rename(columns={"image": "path"})
