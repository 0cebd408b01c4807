"""Cells, each a class within a subgroup: halving the validation set by them, and their gaps."""

from dataclasses import replace
from itertools import product

import pandas as pd

from adaptation.data.splits import Draws
from adaptation.errors import InputError, counted, some
from evaluation.analysis.classes import FEW
from evaluation.wording import cell_name
from orchestrator.inputs.image_sets import Part, Survey

_MORE = "Raise data.validation, or give it a source that has them."


def has_subgroups(part: Part) -> bool:
    return bool(part.classes) and (part.listing.table.subgroup != "").any()


def _sizes(part: Part) -> "pd.Series[int]":
    return part.listing.table.groupby(["label", "subgroup"]).size()


def halved(survey: Survey, draws: Draws) -> tuple[Part, Part]:
    """The validation set, with each cell split evenly and units whole. The first has every cell."""
    validation, sizes = survey.validation, _sizes(survey.validation)
    grouped = [part for part in (survey.train, validation) if has_subgroups(part)]
    subgroups = sorted({name for part in grouped for name in part.listing.table.subgroup})
    cells = product(validation.classes, subgroups or [""])
    empty = [cell_name(c, s if grouped else None) for c, s in cells if (c, s) not in sizes]
    if empty:
        raise InputError(
            f"DFR balances the validation images over every class and subgroup, and there are "
            f"none of {some(empty, 10)}. {_MORE}"
        )
    table = validation.listing.table
    by_cell = validation.listing.relabelled(table.groupby(["label", "subgroup"]).ngroup())
    try:
        _, held = draws.hold_out(by_cell, len(table) // 2, "halves")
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


def thin_fit(fit: Part) -> list[str]:
    """A warning if the smallest cell leaves DFR little to fit on."""
    sizes = _sizes(fit)
    if sizes.min() >= FEW:
        return []
    label, subgroup = sizes.idxmin()
    name = cell_name(label, subgroup if has_subgroups(fit) else None)
    return [
        f"DFR fits on only {counted(sizes.min(), 'image')} of each cell at a time, as half of the "
        f"validation set has no more of {name}. {_MORE}"
    ]


def thin_tests(survey: Survey) -> list[str]:
    """Warnings of the cells that the test set cannot judge."""
    train, test = survey.train, survey.test
    if not has_subgroups(test):
        lacking = "test has no subgroups, as train has, so worst_group_accuracy is by class alone."
        return [lacking] if has_subgroups(train) else []
    sizes = _sizes(test)
    if has_subgroups(train):
        sizes = sizes.reindex(sizes.index.union(_sizes(train).index), fill_value=0)
    few = sizes[sizes < FEW].sort_values(kind="stable")
    if few.empty:
        return []
    names = some([f"{cell_name(*cell)} ({count})" for cell, count in few.items()], 10)
    return [
        f"too few test images to judge {names}. worst_group_accuracy is the least over the cells "
        f"that have any, so give each {FEW} or more."
    ]
