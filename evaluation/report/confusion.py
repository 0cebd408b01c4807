"""The confusion matrix and the recalls of one candidate, from its `count_confusions` table."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from evaluation.metrics.subgroups import wilson
from evaluation.report.style import GREY, WIDTH, panels, styled

MATRIX_CLASSES, RECALL_CLASSES = 20, 120
_COLUMN = 30  # Classes in one panel of recalls.
_LONGEST_NAME = 22


def count_confusions(predictions: pd.DataFrame, seeds: float) -> pd.DataFrame:
    """Return the number of `images` for each `label` and `prediction`, as a mean over seeds.

    `label_groups` is the number of groups that the label's images form.
    """
    counts = predictions.groupby(["label", "prediction"]).size()
    table = (counts / seeds).rename("images").reset_index()
    return table.assign(label_groups=table.label.map(predictions.groupby("label").unit.nunique()))


def short_name(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_NAME else f"{name[:10]}…{name[11 - _LONGEST_NAME :]}"


def _most_confused(confusions: pd.DataFrame) -> list[str]:
    """Return the classes to show: all if they are few, and else those of the commonest errors."""
    classes = sorted({*confusions.label, *confusions.prediction}, key=str.casefold)
    if len(classes) <= MATRIX_CLASSES:
        return classes
    errors = confusions[confusions.label != confusions.prediction]
    pairs = errors.sort_values("images", ascending=False, kind="stable")[["label", "prediction"]]
    return list(dict.fromkeys([*pairs.to_numpy().flat, *classes]))[:MATRIX_CLASSES]


@styled()
def plot_confusions(confusions: pd.DataFrame) -> Figure | None:
    if confusions.empty:
        return None
    classes = _most_confused(confusions)
    shown = confusions[confusions.label.isin(classes)]
    matrix = shown.pivot_table("images", "label", "prediction", fill_value=0)
    matrix = matrix.loc[[name for name in classes if name in matrix.index]]
    counts, columns = matrix.reindex(columns=classes, fill_value=0).to_numpy(), classes
    if (rest := matrix.drop(columns=classes, errors="ignore").sum(axis=1)).any():
        counts, columns = np.column_stack([counts, rest]), [*classes, "(any other)"]
    shares = counts / counts.sum(axis=1, keepdims=True)

    cell, margin = (
        max(2 / len(columns), 0.36),
        0.7 + 0.07 * max(len(short_name(n)) for n in columns),
    )
    size = cell * len(columns) + margin, cell * len(counts) + margin
    axes = (figure := Figure(size, layout="constrained")).subplots()
    axes.pcolormesh(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts):
        if count:
            label = f"{count:.0f}" if count >= 100 else f"{round(count, 1):g}"
            ink = "white" if shares[row, column] > 0.4 else "black"
            axes.text(column + 0.5, row + 0.5, label, color=ink, ha="center", va="center", size=8)
    axes.set_xticks(np.arange(len(columns)) + 0.5, map(short_name, columns))
    axes.set_yticks(np.arange(len(counts)) + 0.5, map(short_name, matrix.index))
    wide = margin - 0.7 > cell
    axes.tick_params("x", rotation=90 if wide else 0)
    axes.tick_params(length=0)
    axes.set(xlabel="predicted as", ylabel="labelled as")
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return figure


@styled()
def plot_recalls(confusions: pd.DataFrame) -> Figure | None:
    """Plot each class's recall with Wilson's interval for its groups, the worst first."""
    if confusions.empty:
        return None
    found = confusions.images.where(confusions.label == confusions.prediction, 0)
    table = confusions.assign(found=found).groupby("label")[["found", "images"]].sum()
    table = table.assign(recall=table.found / table.images, images=table.images.round().astype(int))
    table["groups"] = confusions.groupby("label").label_groups.first()
    table = table.sort_values("recall", kind="stable").head(RECALL_CLASSES)
    columns = math.ceil(len(table) / _COLUMN)
    rows = math.ceil(len(table) / columns)
    figure, axes = panels(columns, columns, 0.9 + 0.2 * rows, sharex=True)
    figure.set_figwidth(min(WIDTH, 5 * columns))
    for start, each in zip(range(0, len(table), rows), axes, strict=True):
        part = table.iloc[start : start + rows]
        for row, ends in enumerate(map(wilson, part.recall, part["groups"])):
            each.hlines(row, *ends, color=GREY, linewidth=1)
        each.plot(part.recall, range(len(part)), "o", color="#0072B2", ms=4.5, clip_on=False)
        names = [f"{short_name(str(name))} ({images:,})" for name, images in part.images.items()]
        each.set_yticks(range(len(part)), names)
        each.set(xlabel="recall", xlim=(0, 1), ylim=(rows - 0.5, -0.5))
    return figure
