"""The estimate, and the evidence that a candidate scored on single folds needs to win."""

import numpy as np
import pandas as pd
import pytest

from evaluation import recommend
from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.recommendation import Analysis
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.run_metrics import RunMetrics
from orchestrator.results.offsets import FoldOffsets


def measured(right, units):
    totals = RunMetrics()
    totals.add_set("id_accuracy", (units, right * 1.0))
    return totals


def tables(units=None, **right):
    """(results, contributions) of candidates that are right on some of the same images."""
    each = {
        name: measured(own, np.arange(len(own)) if units is None else units)
        for name, own in right.items()
    }
    results = pd.DataFrame({"protocol": name, **totals.metrics} for name, totals in each.items())
    return results, pd.concat(t.contributions.assign(protocol=name) for name, t in each.items())


def with_fold(probe, tuned):
    """The same for a probe, and a fine-tuned model that was scored on the first of its images."""
    whole, part = (measured(own, np.arange(len(own))) for own in (probe, probe[: len(tuned)]))
    by_fold = part.contributions.assign(fold=0, value=part.metrics["id_accuracy"])
    offsets, own = (
        FoldOffsets(whole.metrics, whole.contributions, by_fold),
        measured(tuned, np.arange(len(tuned))),
    )
    rows = [
        {"protocol": "LP", **whole.metrics},
        {"protocol": "FT", "fold": 0, **own.metrics, **offsets.columns(0)},
    ]
    moves = (
        whole.contributions.assign(protocol="LP"),
        offsets.added_to(own.contributions, 0).assign(protocol="FT"),
    )
    return pd.DataFrame(rows), pd.concat(moves)


def analysed(right, sizes, **preferences):
    recalls = {"suite": "id", "metric": "recall", "protocol": "LP", "value": 0.5}
    details = pd.DataFrame({**recalls, "class_name": ["a", "b"], "n": sizes})
    results, contributions = tables(LP=right)
    stats = RunStats(results.assign(balanced_accuracy=0.6), contributions)
    return Analysis(stats, Preferences(**preferences), ClassRecalls(details, ["a", "b"]))


def test_a_lone_candidates_estimate_is_its_accuracy():
    estimate = recommend(*tables(LP=np.arange(200) < 150)).estimate
    assert estimate.value == pytest.approx(0.75)
    assert (estimate.low, estimate.high) == pytest.approx((0.686, 0.811), abs=0.005)


def test_the_estimate_takes_back_the_luck_among_equal_candidates():
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        results, moves = tables(**{f"p{n}": rng.random(100) < 0.7 for n in range(8)})
        found.append((results.id_accuracy.max(), recommend(results, moves).estimate.value))
    plain, estimate = np.mean(found, axis=0) - 0.7
    assert plain > 0.05
    assert abs(estimate) < 0.01


def test_a_clear_winner_loses_nothing_to_the_correction():
    images = np.arange(400)
    advice = recommend(*tables(LP=images < 360, FT=images % 2 == 0))
    assert advice.estimate.value == pytest.approx(0.9, abs=0.001)


def test_groups_widen_the_interval():
    right = np.arange(300) < 210
    alone, grouped = (
        recommend(*tables(u, LP=right)).estimate for u in (None, np.arange(300) // 10)
    )
    assert grouped.high - grouped.low > 3 * (alone.high - alone.low)


def test_the_baseline_is_the_largest_class_or_else_chance_if_classes_count_alike():
    right = np.arange(200) < 190
    assert analysed(right, [160, 40]).estimate.baseline == 0.8
    balanced = analysed(right, [160, 40], objectives=("balanced_accuracy",)).estimate
    assert (balanced.metric, balanced.baseline) == ("balanced_accuracy", 0.5)


@pytest.mark.parametrize(
    ("images", "accuracy", "advice"), [(30, 0.6, "More images of other"), (2000, 0.5, "labels")]
)
def test_a_model_that_may_be_guessing_is_not_called_recommended(images, accuracy, advice):
    analysis = analysed(np.arange(images) < accuracy * images, [images // 2] * 2)
    text = analysis.recommendation.text
    assert text.startswith("No model is shown to beat guessing.")
    assert advice in text
    assert "recommended" not in set(analysis.verdicts.table().verdict)


def test_a_lead_within_noise_on_one_fold_does_not_displace_the_probe():
    probe = np.arange(300) % 10 > 1
    advice = recommend(*with_fold(probe, probe[:60] | (np.arange(60) < 11)))
    assert advice.protocol == "LP"
    assert "FT scored as well or better, but not beyond the noise" in advice.text


def test_a_clear_lead_on_one_fold_does():
    assert recommend(*with_fold(np.arange(300) % 10 > 2, np.arange(60) > 1)).protocol == "FT"


def test_an_easy_fold_is_no_lead():
    probe = (np.arange(300) < 60) | (np.arange(300) % 2 == 0)
    results, contributions = with_fold(probe, probe[:60])
    assert list(results.id_accuracy) == [0.6, 1]
    assert recommend(results, contributions).protocol == "LP"


def test_a_fine_tuned_model_that_is_no_better_seldom_wins():
    rng, winners = np.random.default_rng(0), []
    for _ in range(100):
        hard = rng.normal(size=300)
        probe, tuned = (hard + 0.7 * rng.normal(size=300) < 1 for _ in range(2))
        winners.append(Analysis(RunStats(*with_fold(probe, tuned[:60])), Preferences()).winner)
    assert winners.count("FT") <= 4


@pytest.mark.parametrize(("more", "winner"), [(2, "anchored"), (40, "plain")])
def test_a_plain_probe_displaces_an_anchored_one_only_beyond_noise(more, winner):
    results, contributions = tables(
        anchored=np.arange(200) < 150, plain=np.arange(200) < 150 + more
    )
    assert recommend(results.assign(lp_text_weight=[0.5, None]), contributions).protocol == winner


def test_a_rival_that_fails_on_one_fold_does_not_lower_the_estimate():
    probe = np.arange(300) % 10 > 1
    advice = recommend(*with_fold(probe, np.arange(60) % 10 < 9))
    assert advice.protocol == "LP"
    assert advice.estimate.value == pytest.approx(0.8)
