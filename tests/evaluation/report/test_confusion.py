import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from evaluation.report.confusion import count_confusions, plot_confusions, plot_recalls


def confusions(classes, group_size=1):
    """The last class is always taken for the first, and any other one time in ten for the next."""
    names = np.array([f"${number:03}$" for number in range(classes)])
    labels = np.repeat(np.arange(classes), 10)
    slips = (np.arange(len(labels)) % 10 == 0) | (labels == classes - 1)
    table = pd.DataFrame({"label": names[labels], "prediction": names[(labels + slips) % classes]})
    table["unit"] = table.index // group_size
    return count_confusions(pd.concat([table, table]), seeds=2)


@pytest.mark.parametrize("classes", [2, 20, 100])
def test_every_row_of_the_matrix_counts_all_its_images(classes):
    (axes,) = plot_confusions(confusions(classes)).axes
    cells = pd.DataFrame([(t.get_position()[1], float(t.get_text())) for t in axes.texts])
    assert list(cells.groupby(0)[1].sum()) == [10] * min(classes, 20)
    assert f"${classes - 1:03}$" in [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.parametrize("classes", [2, 31, 100, 1000])
def test_the_recalls_start_with_the_worst(classes):
    axes = plot_recalls(confusions(classes)).axes
    recalls = np.concatenate([each.lines[0].get_xdata() for each in axes])
    assert list(recalls) == [0] + [0.9] * (min(classes, 120) - 1)
    assert axes[0].get_yticklabels()[0].get_text() == f"${classes - 1:03}$ (10)"


def test_a_recalls_interval_counts_groups():
    (axes,) = plot_recalls(confusions(2, group_size=5)).axes
    expected = binomtest(0, 2).proportion_ci(method="wilson")
    assert list(axes.collections[0].get_segments()[0][:, 0]) == pytest.approx(list(expected))
