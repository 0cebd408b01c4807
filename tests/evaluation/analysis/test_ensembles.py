"""An average of the best probes is recommended unless another candidate is shown to be better."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from evaluation import recommend
from evaluation.metrics.run_metrics import RunMetrics


def tables(right):
    """(results, contributions) of probes, by backbone, that are right on some of the images."""
    rows, contributions = [], []
    for backbone, own in right.items():
        totals, name = RunMetrics(), {"protocol": "LP", "backbone": backbone}
        totals.add_set("id_accuracy", (np.arange(len(own)), own * 1.0))
        rows.append(name | totals.metrics | {"latency_ms": 10.0 * len(backbone.split("+"))})
        contributions.append(totals.contributions.assign(**name))
    return pd.DataFrame(rows), pd.concat(contributions)


def advice(counts, **preferences):
    right = {backbone: np.arange(200) < count for backbone, count in counts.items()}
    return recommend(*tables(right), **preferences)


CLOSE = {"a": 172, "b": 168, "a+b": 170}


def test_a_probe_that_leads_within_noise_does_not_displace_the_ensemble():
    found = advice(CLOSE)
    assert found.backbone == "a+b"
    assert "LP on a scored as well or better" in found.text
    assert "an average of the best probes tends to do better" in found.text


def test_a_probe_that_leads_beyond_noise_does():
    assert advice(CLOSE | {"a+b": 150}).backbone == "a"


def test_an_ensemble_with_a_much_weaker_member_is_not_preferred():
    assert advice(CLOSE | {"b": 120}).backbone == "a"


def test_a_lucky_pair_does_not_displace_that_of_the_best_probes():
    assert advice(CLOSE | {"c": 160, "a+c": 173, "b+c": 165}).backbone == "a+b"


@pytest.mark.parametrize(("third", "winner"), [(160, "a+b+c"), (120, "a+b")])
def test_a_third_member_needs_no_proof_unless_it_is_much_weaker(third, winner):
    assert advice(CLOSE | {"c": third, "a+b+c": 171}).backbone == winner


@pytest.mark.parametrize(
    "preferences", [{"require": ["latency_ms<15"]}, {"objectives": ["id_accuracy", "latency_ms"]}]
)
def test_a_wish_for_speed_outweighs_the_preference(preferences):
    assert advice(CLOSE, **preferences).backbone == "a"


def test_a_label_with_a_plus_is_no_ensemble():
    assert advice({"a": 172, "a+more": 170}).backbone == "a"


def simulated_margins(rng, images):
    """Each candidate's margin for the true class. The probes share some of their noise."""
    shared = rng.normal(size=images)
    means = {"a": 1.6, "b": 1.5, "c": 1.0, "d": 0.5}
    probes = {name: mean + shared + 0.7 * rng.normal(size=images) for name, mean in means.items()}
    groups = (group for size in (1, 2, 3) for group in combinations(probes, size))
    return {"+".join(group): sum(probes[name] for name in group) for group in groups}


def test_the_choice_is_better_on_new_images_than_the_best_score_and_its_estimate_holds():
    rng, gains, errors = np.random.default_rng(0), [], []
    truth = {name: np.mean(own > 0) for name, own in simulated_margins(rng, 200_000).items()}
    for _ in range(40):
        right = {name: own > 0 for name, own in simulated_margins(rng, 150).items()}
        found = recommend(*tables(right))
        gains.append(truth[found.backbone] - truth[max(right, key=lambda n: right[n].mean())])
        errors.append(found.estimate.value - truth[found.backbone])
    assert np.mean(gains) > 0.002
    assert abs(np.mean(errors)) < 0.01
