"""Operating points, on simulated predictions whose true rates are known."""

import numpy as np
import pandas as pd
import pytest

from adaptation import InputError
from adaptation.inference.metadata import OperatingPoint
from evaluation.analysis.operating_point import calibrated, cost_in_words, outcomes, promised
from evaluation.metrics.scoring import predictions_of

CLASSES = ["crack", "good", "spot"]
ERROR, MISSED = OperatingPoint(max_error=0.05), OperatingPoint(normal="good", max_missed=0.05)
BOTH = OperatingPoint(0.05, "good", 0.05)


def simulated(rng, groups, copies=1, signal=2.0):
    labels = rng.choice(3, groups, p=[0.2, 0.6, 0.2])
    logits = signal * np.eye(3)[labels] + rng.normal(size=(groups, 3))
    table = predictions_of(labels, logits, 1).assign(unit=range(groups))
    return table.loc[table.index.repeat(copies)].reset_index(drop=True)


def mean_rate(point, name, groups, copies):
    rng = np.random.default_rng(0)
    new, rates = simulated(rng, 5000), []
    for _ in range(150):
        try:
            chosen = calibrated(point, simulated(rng, groups, copies), CLASSES)
        except InputError:
            continue
        rates.append(outcomes(chosen, new, CLASSES)[name].mean())
    assert len(rates) > 120
    return np.mean(rates)


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize(
    ("point", "name"),
    [(ERROR, "error_unreviewed"), (MISSED, "missed"), (BOTH, "error_unreviewed"), (BOTH, "missed")],
)
def test_new_images_keep_the_promise_on_average(point, name, copies):
    assert mean_rate(point, name, 150, copies) <= 0.053


@pytest.mark.parametrize(("point", "name"), [(ERROR, "error_unreviewed"), (MISSED, "missed")])
def test_many_images_leave_little_to_spare(point, name):
    assert mean_rate(point, name, 1500, 1) > 0.045


def test_the_threshold_for_misses_is_the_conformal_rank():
    odds = np.arange(39.0)
    table = pd.DataFrame({"label": 0, "prediction": 1, "scaled_log_odds": odds, "unit": odds})
    assert calibrated(MISSED, table, CLASSES).normal_threshold == 37  # The 38th, for 0.95 of 40.


def test_a_model_that_is_good_enough_sends_nothing_for_review():
    table = simulated(np.random.default_rng(0), 300, signal=9)
    assert (point := calibrated(BOTH, table, CLASSES)) == BOTH
    assert "no image needs a review" in cost_in_words(point, table, CLASSES)


def test_too_few_groups_of_other_classes_are_refused_with_the_number_to_add():
    table = simulated(np.random.default_rng(0), 30, copies=10)
    have = table[table.label != 1].unit.nunique()
    with pytest.raises(InputError, match=f"there are {have}. Add at least {19 - have},"):
        calibrated(MISSED, table, CLASSES)


def test_the_images_that_a_refusal_asks_for_are_just_enough():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="about 7 more images"):
        calibrated(ERROR, simulated(rng, 12, signal=9), CLASSES)
    assert calibrated(ERROR, simulated(rng, 19, signal=9), CLASSES) == ERROR


def test_the_rate_that_a_refusal_offers_is_accepted():
    table = simulated(np.random.default_rng(0), 60, signal=0.5)
    with pytest.raises(InputError, match="cannot show") as refusal:
        calibrated(ERROR, table, CLASSES)
    offered = float(str(refusal.value).split()[-3])
    assert calibrated(OperatingPoint(offered), table, CLASSES).threshold is not None


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ((5, None, None), "between 0 and 1"),
        ((float("nan"), None, None), "between 0 and 1"),
        ((None, "good", None), "go together"),
        ((None, None, 0.05), "go together"),
        ((None, "god", 0.05), 'Did you mean "good"'),
    ],
)
def test_a_promise_that_makes_no_sense_is_refused(asked, cause):
    with pytest.raises(InputError, match=cause):
        promised(CLASSES, *asked)
