import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evaluation import aggregate, augmentation_effects
from evaluation.metrics.scoring import predictions_of, score
from tests.evaluation.analysis.simulation import (
    PAPERS_GRID,
    runs,
    scored,
    simulate,
    unequal_spreads,
    unshrunk_widths,
)


@pytest.mark.parametrize("seeds", [[0.70, 0.72], [0.70, 0.74, 0.71]])
def test_a_protocol_without_kin_gets_students_interval(seeds):
    (row,) = aggregate(runs(FT=seeds)).itertuples()
    student = stats.ttest_1samp(seeds, 0).confidence_interval()
    assert (row.low, row.high) == pytest.approx(student, abs=0.002)
    assert row.basis == "seeds only"


def test_an_effect_is_the_difference_from_the_plain_protocol():
    results = runs(FT=[0.70, 0.74, 0.72], FT_mixup=[0.80, 0.83, 0.77], LP=[0.1])
    (effect,) = augmentation_effects(results).itertuples()
    assert (effect.base, effect.augmentation, effect.insertion) == ("FT", "mixup", "ft")
    assert effect.effect == pytest.approx(0.08)
    assert effect.low < 0.05
    assert effect.high > 0.11


@pytest.mark.parametrize(("right", "images"), [(4, 4), (0, 30), (49, 50), (210, 300), (997, 1000)])
def test_an_accuracys_interval_holds_wilsons_and_is_near_the_exact_one(right, images):
    (row,) = aggregate(*scored(LP=np.arange(images) < right)).itertuples()
    test = stats.binomtest(right, images)
    wilson, exact = test.proportion_ci(method="wilson"), test.proportion_ci()
    assert row.low <= wilson.low + 1e-9
    assert row.high >= wilson.high - 1e-9
    assert (row.low, row.high) == pytest.approx(tuple(exact), abs=1 / images)


def test_the_basis_says_which_noise_is_counted():
    results, contributions = simulate(np.random.default_rng(0), {"LP": 0.7}, 0, seeds=1)
    assert aggregate(results, contributions).basis[0] == "images only"
    assert aggregate(results).basis[0] == "none"
    assert np.isnan(aggregate(results).low[0])


def test_balanced_accuracy_is_as_unsure_as_its_rarest_class():
    labels = np.repeat([0, 1], [400, 4])
    table = predictions_of(labels, np.eye(2)[labels], 1)
    scores = score(table.assign(suite="id", dataset=1, severity=0, unit=range(len(labels))))
    results = pd.DataFrame([{"protocol": "LP", **scores.metrics}])
    lows = aggregate(results, scores.contributions.assign(protocol="LP")).set_index("metric").low
    rare = stats.binomtest(4, 4).proportion_ci(method="wilson").low
    assert lows.id_accuracy > 0.99
    assert lows.balanced_accuracy == pytest.approx((1 + rare) / 2, abs=0.01)


@given(
    truths=st.lists(st.sampled_from([0.001, 0.05, 0.5, 0.95, 0.999]), min_size=2, max_size=2),
    noise=st.sampled_from([0, 0.1, 3]),
    images=st.integers(1, 40),
    seeds=st.integers(1, 3),
    metric=st.sampled_from(["id_accuracy", "rms_clean", "cka_id"]),
    with_images=st.booleans(),
)
def test_no_interval_leaves_its_range(truths, noise, images, seeds, metric, with_images):
    named = dict(zip(["FT", "FT+mixup"], truths, strict=True))
    tables = simulate(np.random.default_rng(0), named, noise, images, seeds, metrics=[metric])
    tables = tables[: 1 + with_images]
    for row in aggregate(*tables).itertuples():
        assert row.basis == "none" or 0 <= row.low <= row.mean <= row.high <= 1
    (row,) = augmentation_effects(*tables).itertuples()
    assert row.basis == "none" or -1 <= row.low <= row.effect <= row.high <= 1


def test_percentages_have_the_intervals_of_their_fractions():
    results = runs(FT=[0.9, 0.99], FT_mixup=[0.2, 0.3])
    percent = aggregate(results.assign(id_accuracy=100 * results.id_accuracy))
    ends = ["low", "high"]
    assert percent[ends].to_numpy() == pytest.approx(100 * aggregate(results)[ends].to_numpy())


def test_failed_runs_and_missing_metrics_stay_out():
    results = runs(LP=[0.5, 0.7, 0.0]).assign(status=["complete", "complete", "failed"], mca=None)
    (row,) = aggregate(results).itertuples()
    assert (row.metric, row.mean, row.n_seeds) == ("id_accuracy", 0.6, 2)


@pytest.mark.parametrize(("seeds", "coverage"), [(2, 0.90), (3, 0.92)])
def test_where_seeds_dominate_intervals_cover_the_truth_and_are_narrower(seeds, coverage):
    rng, truths, found = np.random.default_rng(0), dict.fromkeys(map(str, PAPERS_GRID), 0.75), []
    for _ in range(25):
        tables = simulate(rng, truths, unequal_spreads(rng, 0.2), 2000, seeds)
        table = aggregate(*tables)
        covered = (table.low <= 0.75) & (table.high >= 0.75)
        found.append([covered, table.high - table.low, unshrunk_widths(*tables)])
    covered, width, unshrunk = np.mean(found, axis=(0, 2))
    assert covered >= coverage
    assert width < unshrunk * (0.5 if seeds == 2 else 1)


@pytest.mark.parametrize("group", [1, 10])
def test_where_images_dominate_intervals_cover_the_truth_and_pairing_narrows_them(group):
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        tables = simulate(rng, {"FT": 0.7, "FT+mixup": 0.75}, 0.02, group=group)
        mean, gap = aggregate(*tables).iloc[1], augmentation_effects(*tables).iloc[0]
        covered += [mean.low <= 0.75 <= mean.high, gap.low <= 0.05 <= gap.high]
    assert np.mean(covered) >= 0.92
    assert gap.high - gap.low < mean.high - mean.low
