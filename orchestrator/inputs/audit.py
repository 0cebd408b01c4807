"""The audit: what is in the data, and what in it would make the results misleading."""

import pandas as pd

from evaluation.wording import joined
from orchestrator.inputs.cells import thin_tests
from orchestrator.inputs.flaws import flaws
from orchestrator.inputs.image_sets import Survey
from orchestrator.inputs.leaks import compared_with_train, leaks, sample_size


def audit(survey: Survey) -> list[str]:
    """A warning for each doubt about a source, each leak between sets, and each flaw in one."""
    return [*survey.doubts, *leaks(survey), *flaws(survey), *thin_tests(survey)]


def what_was_tested(survey: Survey) -> list[str]:
    """The reach of the search for leaks, so that finding none claims no more than that."""
    lines = ["Every image was decoded, and every set searched for exact copies from the splits."]
    extents = []
    for part in compared_with_train(survey):
        count, total = sample_size(survey.train, part), len(part.listing)
        extents.append(f"{part.name} ({'all' if count == total else f'{count:,} of {total:,}'})")
    if extents:
        lines.append(
            f"Searched for flipped, cropped or resized copies from train: {joined(extents)}."
        )
    splits = survey.train, survey.validation, survey.test
    grouped = [part.name for part in splits if (part.listing.table.group != "").any()]
    if len(grouped) > 1:
        return [*lines, f"Groups were compared between {joined(grouped)}."]
    return [*lines, "Groups were not compared: for that, the splits need a table's columns.group."]


def image_counts(survey: Survey) -> dict[str, int]:
    """By each set's name, with its role in front where an earlier set has that name."""
    counts: dict[str, int] = {}
    for role, part in survey.parts:
        counts[f"{role}/{part.name}" if part.name in counts else part.name] = len(part.listing)
    return counts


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
        part.listing.table[["image", "label", "group", "digest", "subgroup"]].assign(
            split=role, dataset=part.name
        )
        for role, part in survey.parts
    ]
    return pd.concat(tables, ignore_index=True).rename(columns={"image": "path"})
