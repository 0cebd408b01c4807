"""The trade between errors and the images that a person reviews, on held-out predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evaluation.analysis.operating_point import errors_by_confidence
from evaluation.report.confusion import short_name
from evaluation.report.style import panels, styled

_FEWEST = 20  # An error rate among fewer images is mostly noise.


@styled()
def plot_review(table: pd.DataFrame, classes: Sequence[str]) -> Figure | None:
    """Plot the trade of `--max-error`, and of `--max-missed` with the largest class as normal."""
    if len(table) < _FEWEST or table.label.nunique() < 2:
        return None
    figure, (left, right) = panels(2, 2, 3.2)
    curve = errors_by_confidence(table).query(f"images >= {_FEWEST}")
    left.plot(1 - curve.images / len(table), curve.errors / curve.images, color="#0072B2")
    left.set(title="--max-error", xlabel="images reviewed", ylabel="errors among the rest")

    normal = table.label.mode()[0]
    name, is_normal = short_name(classes[normal]), table.label == normal
    passing = is_normal[table[table.prediction == normal].scaled_log_odds.sort_values().index]
    caught, reviewed = (np.append(0, flags.cumsum()) for flags in (~passing, passing))
    missed = (caught[-1] - caught) / (~is_normal).sum()
    right.plot(reviewed / is_normal.sum(), missed, color="#0072B2")
    right.set(title="--max-missed", xlabel=f'"{name}" images reviewed')
    right.set_ylabel(f'others that pass as "{name}"')
    for axes in (left, right):
        axes.set(xlim=(0, 1), ylim=(0, max(axes.get_ylim()[1], 0.02)))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
