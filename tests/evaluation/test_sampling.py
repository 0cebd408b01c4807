import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.corruptions.sampling import assign_corruptions, corruptions_by_id
from tests.evaluation.sampled_corruptions import simulated_interval
from tests.support import refusal, run_here, table, write_sweep


@given(st.integers(1, 400), st.integers(75, 3000), st.integers(0, 5))
def test_samples_are_even_over_conditions_and_images_and_none_repeats(images, samples, seed):
    rows = assign_corruptions(images, samples := min(samples, 75 * images), seed)
    conditions = rows.groupby(["corruption", "severity"]).size()
    assert len(rows) == samples
    assert len(conditions) == 75
    assert np.ptp(conditions) <= 1
    assert np.ptp(np.bincount(rows.image, minlength=images)) <= 1
    assert not rows.duplicated().any()


def test_the_interval_of_a_sampled_mca_covers_and_is_not_needlessly_wide():
    rng = np.random.default_rng(0)
    low, truth, high = np.transpose([simulated_interval(rng, 100, 300) for _ in range(60)])
    assert ((low <= truth) & (truth <= high)).mean() >= 0.9
    assert (high - low).mean() / 2 == pytest.approx(1.96 * ((high + low) / 2).std(), rel=0.3)


@pytest.mark.parametrize(("asked", "made"), [(160, 160), (5000, 24 * 75)])
def test_a_sweep_scores_every_condition_of_a_sample_alike(data, tmp_path, asked, made):
    changes = {"data": {"corruptions": {"samples": asked}}, "grid": {"protocols": ["LP"]}}
    run_here(write_sweep(tmp_path / "s.yaml", data, **changes), out := tmp_path / "out")
    conditions = table(out, "details").query("suite == 'corruption' and severity > 0")
    assert (len(conditions), conditions.dataset.nunique(), conditions.n.sum()) == (75, 15, made)
    assert table(out, "results").mca[0] == pytest.approx(conditions.value.mean())
    assert table(out, "contributions").query("metric == 'mca'").unit.nunique() == 24


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"samples": 74}, "75 or more"), ({"samples": 300, "limit": 5}, "limit")],
)
def test_samples_that_cannot_be_drawn_as_asked_are_refused(data, tmp_path, settings, cause):
    file = write_sweep(tmp_path / "s.yaml", data, data={"corruptions": settings})
    assert cause in refusal("plan", file)


@pytest.mark.parametrize("rate", [1 / 8, 1, 4])
def test_an_images_corruptions_do_not_depend_on_the_other_images(rate):
    ids = np.arange(4000, dtype=np.uint64)
    few, many = (corruptions_by_id(own, rate, seed=0) for own in (ids[:1000], ids))
    assert few.equals(many[many.image < 1000].reset_index(drop=True))
    assert len(many) == pytest.approx(4000 * rate, rel=0.1)
    assert not many.duplicated(["image", "corruption", "severity"]).any()
    assert len(many.value_counts(["corruption", "severity"])) >= 74
