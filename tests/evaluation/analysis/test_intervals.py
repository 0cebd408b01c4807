import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evaluation import aggregate, augmentation_effects
from evaluation.analysis.intervals import Evidence
from tests.evaluation.analysis.simulation import simulate


def runs(**scores):
    rows = [(name.replace("_", "+"), value) for name, values in scores.items() for value in values]
    return pd.DataFrame(rows, columns=["protocol", "id_accuracy"])


def test_seeds_alone_give_students_and_welchs_intervals():
    plain, mixed = [0.70, 0.74, 0.71], [0.75, 0.83, 0.80, 0.78]
    results = runs(FT=plain, FT_mixup=mixed)
    mean, effect = aggregate(results).iloc[0], augmentation_effects(results).iloc[0]
    assert (mean.low, mean.high) == pytest.approx(stats.ttest_1samp(plain, 0).confidence_interval())
    welch = stats.ttest_ind(mixed, plain, equal_var=False).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(welch)
    assert (effect.base, effect.augmentation, effect.insertion) == ("FT", "mixup", "ft")
    assert mean.basis == "seeds only"


def test_one_seed_gives_the_binomial_interval_and_says_so():
    results, contributions = simulate(np.random.default_rng(0), {"LP": 0.7}, 0, seeds=1)
    row = aggregate(results, contributions).iloc[0]
    error = np.sqrt(row["mean"] * (1 - row["mean"]) / 299)
    assert row.high - row["mean"] == pytest.approx(stats.t.ppf(0.975, 299) * error)
    assert row.basis == "images only" and aggregate(results).basis[0] == "none"


def test_failed_runs_and_missing_metrics_stay_out():
    results = runs(LP=[0.5, 0.7, 0.0]).assign(status=["complete", "complete", "failed"], mca=None)
    (row,) = aggregate(results).itertuples()
    assert (row.metric, row.mean, row.n_seeds) == ("id_accuracy", 0.6, 2)


@pytest.mark.parametrize(("seed_noise", "group"), [(0.02, 1), (0.3, 1), (0.02, 10)])
def test_intervals_cover_the_truth_and_pairing_narrows_differences(seed_noise, group):
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        evidence = Evidence(*simulate(rng, {"LP": 0.7, "FT": 0.75}, seed_noise, group=group))
        mean, gap = (evidence.interval("id_accuracy", "FT", minus) for minus in (None, "LP"))
        covered += [mean.low <= 0.75 <= mean.high, gap.low <= 0.05 <= gap.high]
    assert np.mean(covered) >= 0.92
    if seed_noise < 0.1:
        assert gap.high - gap.low < mean.high - mean.low
