"""Splits that a source declares itself, by a table's column or by its images' folders."""

import posixpath
from collections.abc import Sequence

import pandas as pd

from adaptation.errors import InputError, suggest
from adaptation.names import name_key, split_named
from adaptation.sources.listing import Listing


def split_folders(paths: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the split of each path, and the paths without the folder that names it.

    That folder is above the classes' or directly within them, as in train/oak or oak/train. If
    there is none, the splits are empty and the paths are unchanged.
    """
    top = len(posixpath.commonprefix(list(paths)).split("/")) - 1
    parts = [path.split("/") for path in paths]
    for depth in (top, top + 1):
        names = [own[depth] if len(own) > depth + 1 else "" for own in parts]
        meant = {name: split_named(name) or "" for name in set(names)}
        if all(meant.values()) and {"train"} < set(meant.values()):
            rest = ["/".join(own[:depth] + own[depth + 1 :]) for own in parts]
            return [meant[name] for name in names], rest
    return [""] * len(paths), list(paths)


def in_split(values: pd.Series, wanted: str) -> pd.Series:
    """Return a mask of the `values` that are the `wanted` split. Raises InputError if none is."""
    if not (kept := values.map(name_key) == name_key(wanted)).any():
        present = sorted(set(values) - {""})
        raise InputError(f'it has no split "{wanted}". {suggest(wanted, present)}')
    return kept


def declared_splits(listing: Listing) -> list[str]:
    """Return the splits that the source declares and has labels for."""
    table = listing.table
    return sorted(set(table.split[table.label != ""]) - {""})


def rows_declared_for(split: str, listing: Listing) -> Listing:
    """Return the images that the source declares for `split`, or all if it declares no splits."""
    if not (declared := declared_splits(listing)) or (len(declared) == 1 and split != "train"):
        return listing
    if split not in declared:
        raise InputError(
            f"it declares the splits {' and '.join(declared)}, but none for {split}. Choose its "
            "images with the key split."
        )
    return listing[listing.table.split == split]
