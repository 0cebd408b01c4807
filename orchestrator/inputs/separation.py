"""Drawing the splits so that no group has images both in training and in a set that measures it."""

from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.sources.folds import assign_folds
from adaptation.sources.groups import grouped
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from orchestrator.spec.data import Data
from orchestrator.spec.defaults import folds_for

_TRAIN = "data.train"
_IF_INDEPENDENT = (
    "If the images are independent after all, data.group_copies: false ignores their likeness and "
    "their names, and a source's columns: {group: null} its ids."
)


class Separated(NamedTuple):
    """The `listings` of all splits and OOD sets, and the `sources` that they were drawn from.

    Both are by key path. Under cross-validation, the training listing has a column `fold`. `groups`
    counts those among the training source's images.
    """

    listings: dict[str, Listing]
    sources: dict[str, Listing]
    groups: int
    notes: list[str]


def separated(
    labelled: dict[str, Listing], data: Data, splitter: Splitter, one_split: bool
) -> Separated:
    """Group the images of the labelled sources, and draw the splits and any folds."""
    sources = dict(zip(labelled, grouped(list(labelled.values()), data.group_copies), strict=True))
    rest, notes = sources.pop(_TRAIN), []
    for key_path, held in sources.items():
        rest, note = _apart_from(rest, held, key_path)
        notes += note
    pool, groups, drawn = rest, rest.table.unit.nunique(), {}
    if groups < len(pool):
        notes.append(_describe_groups(pool.table))
    try:
        for name, fraction in data.fractions(one_split).items():
            if (key_path := f"data.{name}") not in sources:
                rest, drawn[key_path] = splitter.hold_out(rest, round(fraction * len(pool)), name)
        if not one_split:
            key_path, stated = _TRAIN, "folds" in data.model_fields_set and data.folds
            folds = assign_folds(rest.table, stated or folds_for(len(rest)), splitter.seed)
            rest = replace(rest, table=rest.table.assign(fold=folds))
    except InputError as error:
        hint = f" {_IF_INDEPENDENT}" if groups < len(pool) else ""
        raise InputError(f"{key_path}: {error}{hint}") from None
    drawn[_TRAIN] = rest
    return Separated(sources | drawn, sources | dict.fromkeys(drawn, pool), groups, notes)


def _apart_from(train: Listing, held: Listing, key_path: str) -> tuple[Listing, list[str]]:
    """Return the training images that share no group with `held`, and a note on the others."""
    table = train.table
    if not (shared := table.unit.isin(held.table.unit)).any():
        return train, []
    example = table[shared].iloc[0]
    relatives = held.table[held.table.unit == example.unit]
    other = relatives.image.iloc[(relatives.digest == example.digest).argmax()]
    pair = example.image if other == example.image else f"{example.image} with {other}"
    fact = f"{plural(shared.sum(), 'image')} that {key_path} repeats or shares a group with"
    if emptied := sorted(set(table.label) - set(table.label[~shared])):
        raise InputError(
            f"{_TRAIN}: without the {fact}, such as {pair}, none is left of the class "
            f"{first_few(emptied)}. Give {key_path} other images. {_IF_INDEPENDENT}"
        )
    return train[~shared], [f"{_TRAIN}: left out {fact}, such as {pair}."]


def _describe_groups(table: pd.DataFrame) -> str:
    sizes = table.unit.value_counts()
    largest = sorted(table.image[table.unit == sizes.index[0]])
    return (
        f"{_TRAIN}: its {len(table):,} images form {plural(len(sizes), 'group')}, which no split "
        f"divides. {sizes[sizes > 1].sum():,} images share a group with another, and the largest "
        f"has {len(largest):,}: {first_few(largest, 2)}."
    )
