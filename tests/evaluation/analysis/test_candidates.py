import re

import numpy as np
import pandas as pd
import pytest

from adaptation import InputError
from evaluation import aggregate, augmentation_effects, pareto_front, recommend
from tests.evaluation.analysis.simulation import simulate
from tests.support import cli_json, refusal

TRUTHS = {"weak": {"LP": 0.6, "LP+mixup": 0.7}, "strong": {"LP": 0.9, "LP+mixup": 0.8}}
COSTS = pd.DataFrame(
    [("fast", 0.80, 5), ("middling", 0.88, 15), ("slow", 0.90, 80)],
    columns=["backbone", "id_accuracy", "latency_ms"],
).assign(protocol="LP")


@pytest.fixture(scope="module")
def apart():
    """Each backbone's results and contributions."""
    return {
        name: [t.assign(backbone=name) for t in simulate(np.random.default_rng(0), truths, 0.02)]
        for name, truths in TRUTHS.items()
    }


def concatenated(apart):
    return [pd.concat(tables) for tables in zip(*apart.values(), strict=True)]


def test_concatenated_backbones_keep_the_intervals_that_they_have_apart(apart):
    for function in (aggregate, augmentation_effects):
        alone = pd.concat([function(*tables) for tables in apart.values()], ignore_index=True)
        pd.testing.assert_frame_equal(function(*concatenated(apart)), alone)
    advice = recommend(*concatenated(apart))
    assert (advice.backbone, advice.protocol) == ("strong", "LP")
    assert advice.worse == ["LP+mixup on strong", "LP+mixup on weak", "LP on weak"]


def test_contributions_that_do_not_say_their_backbone_are_refused(apart):
    results, contributions = concatenated(apart)
    with pytest.raises(InputError, match='needs the column "backbone"'):
        recommend(results, contributions.drop(columns="backbone"))


def test_pareto_keeps_a_tables_backbones_apart_and_guesses_no_blank(apart, tmp_path):
    results, _ = concatenated(apart)
    results.to_csv(file := tmp_path / "both.csv", index=False)
    found = cli_json("pareto", file)
    assert found["front"] == ["LP on strong"]
    assert found["recommendation"]["backbone"] == "strong"
    assert [row["n_seeds"] for row in found["protocols"]] == [3] * 4
    results.assign(backbone=["", *results.backbone[1:]]).to_csv(file, index=False)
    assert re.search('backbone .* "" on line 2', refusal("pareto", file))


@pytest.mark.parametrize(
    ("preferences", "backbone"),
    [
        ({}, "slow"),
        ({"require": ["latency_ms<20"]}, "middling"),
        ({"objectives": ["latency_ms"], "require": ["id_accuracy>=0.85"]}, "middling"),
        # Three times the latency is 4.9 margins of 25%, and 0.1 of accuracy is 10 or 2.
        ({"objectives": ["id_accuracy", "latency_ms"]}, "middling"),
        ({"objectives": ["id_accuracy", "latency_ms"], "margins": {"id_accuracy": 0.05}}, "fast"),
        ({"objectives": ["id_accuracy", "latency_ms"], "margins": {"latency_ms": 5}}, "slow"),
    ],
)
def test_a_cost_is_weighed_by_its_ratios_in_any_unit(preferences, backbone):
    assert recommend(COSTS, **preferences).backbone == backbone
    if "require" not in preferences:
        in_seconds = COSTS.assign(latency_ms=COSTS.latency_ms / 1000)
        assert recommend(in_seconds, **preferences).backbone == backbone


def test_a_cost_has_no_noise_and_is_told_as_a_factor():
    seeds = pd.concat([COSTS, COSTS.assign(id_accuracy=COSTS.id_accuracy + 0.001)])
    objectives = ["id_accuracy", "latency_ms"]
    assert "a factor of 3 in latency to LP on fast" in recommend(seeds, objectives=objectives).text
    assert (pareto_front(seeds, objectives=objectives).front_frequency > 0.95).all()


def test_a_cost_that_is_no_plain_number_is_left_out_with_a_warning(tmp_path):
    COSTS.assign(parameters=["5M", "28M", "86M"]).to_csv(file := tmp_path / "t.csv", index=False)
    found = cli_json("pareto", file)
    assert found["front"] == ["LP on slow"]
    assert "parameters is not used" in found["warnings"][0]


def test_until_the_leader_has_its_corruptions_the_clean_images_decide():
    rows = [("LP", "complete", False, 0.7, 0.6), ("FT", "pending", True, 0.9, None)]
    results = pd.DataFrame(rows, columns=["protocol", "status", "partial", "id_accuracy", "mca"])
    early = recommend(results)
    assert early.protocol == "FT"
    assert "clean images alone" in early.text
    assert recommend(results, require=["mca>0.5"]).protocol == "LP"
    later = recommend(results.assign(id_accuracy=[0.9, 0.7]))
    assert "clean images only: FT (behind by 0.200 of ID accuracy)" in later.text
