"""The audit: what is in the data, and what in it would make the results misleading."""

import pandas as pd

from evaluation.analysis.classes import too_little_to_measure
from orchestrator.inputs.cells import small_test_cells
from orchestrator.inputs.data_warnings import data_warnings
from orchestrator.inputs.leaks import leaks
from orchestrator.inputs.splits import Splits


def audit(splits: Splits) -> list[str]:
    """Return all warnings on the data: from reading it, on leaks between sets, and within a set."""
    test = splits.scored.listing.table
    scarce = [text] if (text := too_little_to_measure(test.unit.nunique(), len(test))) else []
    found = *leaks(splits), *data_warnings(splits), *small_test_cells(splits)
    return [*scarce, *splits.warnings, *found]


def what_was_tested(splits: Splits, group_copies: bool) -> list[str]:
    """Return sentences that say what was checked, and by what the images were grouped."""
    ties = "exact copies"
    if group_copies and not splits.train.listing.from_catalogue:
        ties = "exact copies, siblings by name, and flipped, cropped or resized copies"
    return [
        "Every image was decoded.",
        f"The splits and OOD sets were searched for shared groups and ids, and for {ties}.",
    ]


def groups_table(splits: Splits) -> pd.DataFrame:
    """Return a row for each image that shares its group with another, the largest groups first."""
    table = splits_table(splits).query("group != '' and split != 'anomaly'")
    table = table.assign(images=table.groupby("group").path.transform("size")).query("images > 1")
    ordered = table.sort_values(["images", "group", "path"], ascending=[False, True, True])
    return ordered[["group", "images", "dataset", "label", "path"]]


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
    """Return the rows of splits.parquet, which says which set and fold each image is in."""
    columns = ["image", "label", "group", "digest", "subgroup", "fold"]
    tables = [
        split.listing.table.reindex(columns=columns).assign(split=role, dataset=split.name)
        for role, split in splits.with_roles
    ]
    return pd.concat(tables, ignore_index=True).rename(columns={"image": "path"})
