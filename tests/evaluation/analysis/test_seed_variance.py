import numpy as np
import pytest

from evaluation import aggregate
from evaluation.analysis.seed_variance import moderated
from tests.evaluation.analysis.simulation import runs


def widths(results):
    table = aggregate(results).set_index("protocol")
    return table.high - table.low


@pytest.mark.parametrize("weight", [4, 10])
def test_with_many_protocols_the_prior_is_found_and_the_variances_are_smyths(weight):
    rng, common, count = np.random.default_rng(0), 0.02**2, 3000
    truths = weight * common / rng.chisquare(weight, count)
    own = truths * rng.chisquare(2, count) / 2
    variances, dof = moderated(own, np.full(count, 2))
    assert np.median(dof) == pytest.approx(weight + 2, rel=0.2)
    smyths = (weight * common + 2 * own) / (weight + 2)
    assert variances == pytest.approx(np.maximum(smyths, own), rel=0.1)


def test_an_unstable_protocol_keeps_its_own_spread():
    steady = {f"p{index}": [0.8, 0.802 + index / 5000] for index in range(20)}
    found = widths(runs(**steady, shaky=[0.5, 0.7]))
    assert found["shaky"] > 0.4
    assert found.drop("shaky").max() < 0.03


def test_seeds_that_agree_by_chance_still_have_the_noise_of_their_kin():
    found = widths(runs(FT=[0.8, 0.8], FT_mixup=[0.7, 0.74], FT_cutmix=[0.75, 0.72]))
    assert found["FT"] > 0.03


def test_probes_borrow_nothing_from_fine_tuning_nor_one_base_from_another_if_it_has_enough():
    calm = {"LP": [0.8, 0.802], "LP_mixup": [0.7, 0.703]}
    calm |= {name: [0.6, 0.61, 0.605] for name in ("LP_FT", "LP_(FT_mixup)")}
    wild = {"FT": [0.5, 0.8], "FT_mixup": [0.3, 0.7]}
    alone = widths(runs(**calm))
    assert list(widths(runs(**calm, **wild))[alone.index]) == pytest.approx(list(alone))


def test_a_lone_seed_is_given_the_noise_of_its_kin():
    results = runs(FT=[0.7, 0.72, 0.71], FT_cutmix=[0.6, 0.63, 0.61], FT_mixup=[0.5], LP=[0.5])
    found = widths(results)
    assert found["FT+mixup"] > found["FT"]
    assert np.isnan(found["LP"])
