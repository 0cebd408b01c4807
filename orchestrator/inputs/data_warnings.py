"""Warnings about the images and classes within the sets, and about how they were saved."""

import json
import re
from collections import defaultdict

import numpy as np
import pandas as pd

from adaptation.errors import first_few, plural
from adaptation.images.deep import range_warning
from adaptation.images.fingerprints import describe_warnings
from adaptation.names import SPLITS, name_key, named_as_images_and_masks
from adaptation.settings import ValueRange
from adaptation.sources.masks import twin_folders
from adaptation.sources.placeholders import may_be_placeholder
from orchestrator.inputs.splits import Split, Splits

# Punctuation, except for signs and decimal points: A+ and A-, or 1.5 and 15, are different.
_PUNCTUATION = re.compile(r"(?<!\d)\.|\.(?!\d)|[\s_,;:'\"]|(?<=[a-z])-(?=[a-z])")
_COLUMNS = ["image", "label", "width", "height", "blank", "format", "warning", "low", "high"]


def data_warnings(splits: Splits) -> list[str]:
    warnings = _odd_classes(splits.train.classes)
    for role, split in splits.with_roles:
        absent = sorted(set(split.classes) - set(split.listing.table.label))
        if absent and role in SPLITS:
            warnings.append(f"{split.name} has no image of {first_few(absent)}.")
    everything = _together([split for _, split in splits.with_roles])
    warnings += reading_warnings(everything, splits.train.value_range) + _blanks(everything)
    main_splits = _together(splits.main)
    return warnings + _twins(main_splits) + _shortcuts(main_splits)


def reading_warnings(table: pd.DataFrame, value_range: ValueRange) -> list[str]:
    """Return warnings on the images of a listing's table that may not be read as the user means."""
    deep = table.dropna(subset="low")
    unlike = [range_warning(ends, value_range) for ends in zip(deep.low, deep.high, strict=True)]
    return describe_warnings(table.image, table.warning) + describe_warnings(deep.image, unlike)


def _together(splits: list[Split]) -> pd.DataFrame:
    return pd.concat([split.listing.table[_COLUMNS] for split in splits], ignore_index=True)


def _odd_classes(classes: tuple[str, ...]) -> list[str]:
    warnings, spellings = [], defaultdict(list)
    for name in classes:
        spellings[_PUNCTUATION.sub("", name_key(name))].append(name)
    for first, second, *_ in (names for names in spellings.values() if len(names) > 1):
        warnings.append(
            f"Two classes differ only in spaces or punctuation. If they are one, add class_map: "
            f"{json.dumps({second: first}, ensure_ascii=False)}."
        )
    for name in filter(may_be_placeholder, classes):
        warnings.append(
            f'"{name}" is taken as a class. If it means "not labelled", add class_map: '
            f"{json.dumps({name: None}, ensure_ascii=False)}."
        )
    if len(classes) <= 3 and named_as_images_and_masks(list(classes)):
        warnings.append(
            f"The classes are {first_few(classes)}, which sound like images and their masks. If "
            "they are, give a table with a class for each image."
        )
    return warnings


def _blanks(table: pd.DataFrame) -> list[str]:
    blank = sorted(set(table.image[table.blank.astype(bool)]))
    if not blank:
        return []
    return [f"{plural(len(blank), 'blank image')}, all of one colour: {first_few(blank, 3)}."]


def _twins(table: pd.DataFrame) -> list[str]:
    if not (twins := twin_folders(table.image, table.label)):
        return []
    return [
        f"Each class has the subfolders {twins[0]} and {twins[1]}, with the same file names. If "
        "one holds other views of the same things, give them one group in a table, or leave it out "
        f"with exclude: {json.dumps([twins[1]], ensure_ascii=False)}."
    ]


def _shortcuts(table: pd.DataFrame) -> list[str]:
    """Return warnings on classes that a file's format or size alone would identify."""
    exact = table.width.astype(np.int64) * 2**32 + table.height
    rough = np.log2(table.width).round() * 64 + np.log2(table.height).round()
    # Where sizes seldom repeat exactly, the nearest powers of two may still reveal the class.
    traits = {"file format": [table.format], "image size": [exact, rough]}
    warnings = []
    for trait, forms in traits.items():
        if revealed := sorted(
            {name for form in forms for name in _classes_revealed_by(form, table.label)}
        ):
            warnings.append(
                f"The {trait} alone gives away which images are of the class "
                f"{first_few(revealed)}. A model may learn how they were saved, and not what they "
                "show."
            )
    return warnings


def _classes_revealed_by(trait: pd.Series, labels: pd.Series) -> list[str]:
    """Return the classes that `trait` predicts, by a leave-one-out vote of the images with it."""
    counts = labels.groupby(trait).value_counts()
    totals = counts.groupby(level=0).transform("sum")
    winners = counts[2 * (counts - 1) > totals - 1]
    right = winners.groupby(level=1).sum()
    claimed = totals[winners.index].groupby(level=1).sum()
    sizes = labels.value_counts()[right.index]
    wrong, others = claimed - right, len(labels) - sizes
    revealed = (right >= 0.9 * sizes) & (wrong <= 0.1 * np.minimum(claimed, others)) & (sizes >= 4)
    return list(right.index[revealed])
