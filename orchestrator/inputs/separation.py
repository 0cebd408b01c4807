"""Drawing the splits so that no group has images both in training and in a set that measures it."""

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.sources.groups import grouped
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from orchestrator.spec.data import Data

_TRAIN = "data.train"
_IF_INDEPENDENT = (
    "If the images are independent after all, data.group_copies: false ignores their likeness and "
    "their names, and a source's columns: {group: null} its ids."
)


def separated(
    labelled: dict[str, Listing], data: Data, splitter: Splitter
) -> tuple[dict[str, Listing], int, list[str]]:
    """Return the listings of all the splits and OOD sets by key path, given those of the sources.

    Also returns the number of groups among the training source's images, and notes.
    """
    listings = dict(zip(labelled, grouped(list(labelled.values()), data.group_copies), strict=True))
    rest, notes = listings.pop(_TRAIN), []
    for key_path, held in listings.items():
        rest, note = _apart_from(rest, held, key_path)
        notes += note
    pool, groups = rest.table, rest.table.unit.nunique()
    fractions = {n: getattr(data, n) for n in ("test", "validation") if f"data.{n}" not in listings}
    if groups < len(pool):
        notes.append(_describe_groups(pool))
    for name, fraction in fractions.items():
        try:
            rest, held = splitter.hold_out(rest, round(fraction * len(pool)), name)
        except InputError as error:
            hint = f" {_IF_INDEPENDENT}" if groups < len(pool) else ""
            raise InputError(f"data.{name}: {error}{hint}") from None
        listings[f"data.{name}"] = held
    return listings | {_TRAIN: rest}, groups, notes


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
