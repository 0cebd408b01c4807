"""Splitting and checking sets by cell, where a cell is one class within one subgroup."""

from dataclasses import replace
from itertools import product

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.sources.splits import Splitter
from evaluation.analysis.classes import FEW
from evaluation.formatting import cell_name
from orchestrator.inputs.splits import Split, Splits

_MORE = "Raise data.validation, or give it a source that has them."


def has_subgroups(split: Split) -> bool:
    return bool(split.classes) and (split.listing.table.subgroup != "").any()


def _sizes(split: Split) -> "pd.Series[int]":
    """Return the number of independent images, or of groups, in each cell."""
    return split.listing.table.groupby(["label", "subgroup"]).unit.nunique()


def split_validation(splits: Splits, splitter: Splitter) -> tuple[Split, Split]:
    """Split the validation set into two halves, evenly by cell and with no unit divided.

    The first half has every cell. Raises InputError if that is impossible.
    """
    validation = splits.validation
    assert validation, "a sweep with DFR has one split"
    sizes = _sizes(validation)
    grouped = [split for split in (splits.train, validation) if has_subgroups(split)]
    subgroups = sorted({name for split in grouped for name in split.listing.table.subgroup})
    cells = product(validation.classes, subgroups or [""])
    empty = [cell_name(c, s if grouped else None) for c, s in cells if (c, s) not in sizes]
    if empty:
        raise InputError(
            f"DFR balances the validation images over every class and subgroup, and there are "
            f"none of {first_few(empty, 10)}. {_MORE}"
        )
    table = validation.listing.table
    by_cell = validation.listing.relabelled(table.groupby(["label", "subgroup"]).ngroup())
    try:
        _, held = splitter.hold_out(by_cell, len(table) // 2, "halves")
    except InputError:
        raise InputError(
            "DFR fits on some validation images of every class and subgroup, and that leaves none "
            f"to calibrate on. {_MORE}"
        ) from None
    rest = table.unit.isin(held.table.unit)
    fit_half, other_half = (
        replace(validation, listing=validation.listing[m]) for m in (~rest, rest)
    )
    return fit_half, other_half


def small_dfr_cells(fit: Split) -> list[str]:
    """Return a warning, in a list, if the smallest cell leaves DFR too few images to fit on."""
    sizes = _sizes(fit)
    if sizes.min() >= FEW:
        return []
    label, subgroup = sizes.idxmin()
    name = cell_name(label, subgroup if has_subgroups(fit) else None)
    return [
        f"DFR fits on only {plural(sizes.min(), 'independent image')} of each class and subgroup, "
        f"as half of the validation set has no more of {name}. {_MORE}"
    ]


def small_test_cells(splits: Splits) -> list[str]:
    """Return a warning, in a list, if some cells have too few test images to measure accuracy."""
    train, test = splits.train, splits.scored
    if not has_subgroups(test):
        lacking = "test has no subgroups, as train has, so worst_group_accuracy is by class alone."
        return [lacking] if has_subgroups(train) else []
    sizes = _sizes(test)
    if has_subgroups(train):
        sizes = sizes.reindex(sizes.index.union(_sizes(train).index), fill_value=0)
    few = sizes[sizes < FEW].sort_values(kind="stable")
    if few.empty:
        return []
    names = first_few([f"{cell_name(*cell)} ({count})" for cell, count in few.items()], 10)
    return [
        f"too few independent held-out images to judge {names}. worst_group_accuracy is the least "
        f"over those that have any, so give each {FEW} or more."
    ]
