import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from evaluation.analysis.statistics import RunStats
from evaluation.metrics.run_metrics import RunMetrics
from evaluation.metrics.scoring import predictions_of, score
from evaluation.metrics.subgroups import add_worst_cell

WORST = "worst_group_accuracy"


def predictions(right, cells, units=None):
    """Of two classes. A cell's number is twice its subgroup's, plus its class."""
    labels = cells % 2
    rows = predictions_of(labels, np.eye(2)[np.where(right, labels, 1 - labels)], 1)
    units = np.arange(len(cells)) if units is None else units
    return rows.assign(suite="id", dataset=1, severity=0, unit=units, subgroup=cells // 2)


def worst(rows):
    add_worst_cell(totals := RunMetrics(), rows)
    return totals


@pytest.mark.parametrize("seed", range(5))
def test_it_is_the_least_cell_between_the_least_of_the_simultaneous_bounds(seed):
    rng = np.random.default_rng(seed)
    cells, right = rng.integers(6, size=150), rng.random(150) < 0.8
    totals = score(predictions(right, cells))
    tests = [binomtest(right[cells == c].sum(), (cells == c).sum()) for c in range(6)]
    ends = np.min([test.proportion_ci(1 - 0.05 / 6, "wilson") for test in tests], axis=0)
    assert totals.metrics[WORST] == pytest.approx(min(test.statistic for test in tests))
    assert [totals.metrics[f"{WORST}_{end}"] for end in ("low", "high")] == pytest.approx(ends)
    noted = totals.details.query("metric == 'subgroup_accuracy'").sort_values(["subgroup", "label"])
    assert list(zip(noted.value, noted.n, strict=True)) == [(t.statistic, t.n) for t in tests]


def test_without_subgroups_the_cells_are_the_classes():
    rng = np.random.default_rng(0)
    cells, right = rng.integers(4, size=100), rng.random(100) < 0.7
    totals = score(predictions(right, cells).drop(columns="subgroup"))
    assert totals.metrics[WORST] == min(right[cells % 2 == label].mean() for label in (0, 1))


def test_ten_copies_of_each_image_narrow_nothing():
    right, cells = np.arange(80) % 5 > 0, np.arange(80) // 20
    copied = predictions(*(each.repeat(10) for each in (right, cells, np.arange(80))))
    assert worst(copied).metrics == pytest.approx(worst(predictions(right, cells)).metrics)


def test_intervals_cover_a_minimum_and_a_difference_of_two_where_cells_tie():
    """The level candidate's minimum is biased low, and the other's is not."""
    truths = {"level": np.full(8, 0.7), "uneven": np.array([0.7, *[0.95] * 7])}
    rng, cells, covered = np.random.default_rng(0), np.arange(400) % 8, []
    for _ in range(60):
        luck = rng.random(400)
        runs = {name: worst(predictions(luck < p[cells], cells)) for name, p in truths.items()}
        results = pd.DataFrame({"protocol": name, **run.metrics} for name, run in runs.items())
        moves = pd.concat(run.contributions.assign(protocol=name) for name, run in runs.items())
        measure = RunStats(results, moves)[WORST]
        own, gap = measure.intervals(), measure.differences(0, 1)
        assert list(own.low) == pytest.approx(list(results[f"{WORST}_low"]))
        covered.append([*((own.low <= 0.7) & (own.high >= 0.7)), gap.low <= 0 <= gap.high])
    assert np.mean(covered, axis=0).min() >= 0.9
