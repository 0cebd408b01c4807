"""What would mislead within the sets: in their images, their classes, or how they were saved."""

import json
import re
from collections import defaultdict

import numpy as np
import pandas as pd

from adaptation.data.classes import fold
from adaptation.data.fingerprints import describe_doubts
from adaptation.data.masks import mask_patterns, twin_folders
from adaptation.data.usual_names import SPLITS, named_as_images_and_masks, split_named
from adaptation.errors import counted, some
from orchestrator.inputs.image_sets import Part, Survey

_MUCH_CROPPED = 0.4  # A photograph of 3:2 loses 33%, and one of 16:9 loses 44%.
# Signs are not among it, nor a point between digits: A+ and A-, or 1.5 and 15, differ.
_PUNCTUATION = re.compile(r"(?<!\d)\.|\.(?!\d)|[\s_,;:'\"\0]|(?<=[a-z])-(?=[a-z])")
_COLUMNS = ["image", "label", "width", "height", "blank", "format", "doubt"]


def flaws(survey: Survey) -> list[str]:
    warnings = _odd_classes(survey.train.classes)
    for role, part in survey.parts:
        warnings += _conflicting_labels(part)
        absent = sorted(set(part.classes) - set(part.listing.table.label))
        if absent and role in SPLITS:
            warnings.append(f"{part.name} has no image of {some(absent)}.")
        if role == "ood" and part.side > survey.train.side:
            warnings.append(
                f"{part.name} is sharper than the training images ({part.side} px against "
                f"{survey.train.side}), which can raise its accuracy."
            )
    everything = _together([part for _, part in survey.parts])
    warnings += describe_doubts(everything.image, everything.doubt) + _blanks(everything)
    splits = _together([survey.train, survey.validation, survey.test])
    warnings += _masks(splits) + _giveaways(splits)
    return warnings + (_cropped(splits) if survey.train.fit == "crop" else [])


def _together(parts: list[Part]) -> pd.DataFrame:
    return pd.concat([part.listing.table[_COLUMNS] for part in parts], ignore_index=True)


def _odd_classes(classes: tuple[str, ...]) -> list[str]:
    warnings, spellings = [], defaultdict(list)
    for name in classes:
        spellings[_PUNCTUATION.sub("", fold(name))].append(name)
    for first, second, *_ in (names for names in spellings.values() if len(names) > 1):
        warnings.append(
            f"Two classes differ only in spaces or punctuation. If they are one, add class_map: "
            f"{json.dumps({second: first}, ensure_ascii=False)}."
        )
    if {"train"} < set(map(split_named, classes)) - {None} and len(classes) <= 4:
        warnings.append(
            f"The classes are {some(classes)}, which sound like splits. If they are, give each as "
            "data.train, data.validation or data.test."
        )
    if len(classes) <= 3 and named_as_images_and_masks(list(classes)):
        warnings.append(
            f"The classes are {some(classes)}, which sound like images and their masks. If they "
            "are, give a table with a class for each image."
        )
    return warnings


def _conflicting_labels(part: Part) -> list[str]:
    distinct = part.listing.table.drop_duplicates(["digest", "label"])
    images = distinct.image[distinct.digest.duplicated(keep=False)]
    if images.empty:
        return []
    return [
        f"{part.name} holds copies of an image under different classes: "
        f"{some(list(images.unique()), 4)}. Multi-label data is not supported."
    ]


def _blanks(table: pd.DataFrame) -> list[str]:
    blank = sorted(set(table.image[table.blank.astype(bool)]))
    if not blank:
        return []
    return [f"{counted(len(blank), 'blank image')}, all of one colour: {some(blank, 3)}."]


def _masks(table: pd.DataFrame) -> list[str]:
    twins = twin_folders(table.image, table.label)
    patterns = json.dumps(mask_patterns(table.image, table.label), ensure_ascii=False)
    if twins and not all(map(split_named, twins)):
        return [
            f"Each class has the subfolders {twins[0]} and {twins[1]}, with the same file names. "
            "If one holds masks or other views, leave it out with exclude: "
            f"{json.dumps([twins[1]], ensure_ascii=False) if patterns == '[]' else patterns}."
        ]
    if patterns != "[]":
        return [
            f"Some images are named as masks of others. Leave them out with exclude: {patterns}."
        ]
    return []


def _cropped(table: pd.DataFrame) -> list[str]:
    lost = 1 - np.minimum(table.width, table.height) / np.maximum(table.width, table.height)
    much = lost[lost >= _MUCH_CROPPED]
    if 4 * len(much) < len(table):
        return []
    return [
        f"{len(much):,} of {len(table):,} images are long, and the centre crop drops "
        f"{much.median():.0%} of a typical one. To keep them whole, set data.fit to pad or squash."
    ]


def _giveaways(table: pd.DataFrame) -> list[str]:
    """Classes that can be told without a look at the picture."""
    exact = table.width.astype(np.int64) * 2**32 + table.height
    rough = np.log2(table.width).round() * 64 + np.log2(table.height).round()
    # Where sizes seldom repeat exactly, their octaves may still tell.
    traits = {"file format": [table.format], "image size": [exact, rough]}
    warnings = []
    for trait, forms in traits.items():
        if told := sorted({name for form in forms for name in _told_by(form, table.label)}):
            warnings.append(
                f"The {trait} alone gives away which images are of the class {some(told)}. A model "
                "may learn how they were saved, and not what they show."
            )
    return warnings


def _told_by(trait: pd.Series, labels: pd.Series) -> list[str]:
    """Those that the commonest class among the other images with that trait picks out."""
    counts = labels.groupby(trait).value_counts()
    totals = counts.groupby(level=0).transform("sum")
    winners = counts[2 * (counts - 1) > totals - 1]
    right = winners.groupby(level=1).sum()
    claimed = totals[winners.index].groupby(level=1).sum()
    sizes = labels.value_counts()[right.index]
    wrong, others = claimed - right, len(labels) - sizes
    told = (right >= 0.9 * sizes) & (wrong <= 0.1 * np.minimum(claimed, others)) & (sizes >= 4)
    return list(right.index[told])
