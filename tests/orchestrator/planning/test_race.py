from collections import Counter

import numpy as np
import pytest

from adaptation.methods.protocols import PROBE
from evaluation.analysis.preferences import Preferences
from orchestrator.planning.race import Race
from orchestrator.planning.run_order import CandidateGrid
from tests.orchestrator.planning.simulated_race import (
    PROTOCOLS,
    Plans,
    added_regret,
    image_passes,
    simulate,
)

SMALL = "grid.augmentations=[mixup]", "grid.include=[]", "ft.lr=[1e-5, 1e-4]", "lp.lr=[1, 3]"


@pytest.fixture(scope="module")
def plans():
    return Plans(3, *SMALL)


def outcomes(schedule):
    runs, skipped = schedule.graph.runs, schedule.graph.skipped
    return {run.identity: (schedule.run_status(run), skipped.get(run.identity)) for run in runs}


def raced(results, seeds=3, max_backbones=2, effort=len, probe_only=(), **preferences):
    """A race of three backbones and four protocols, on `results(backbone, protocol, seed)`."""

    def metrics_of(planned):
        (backbone, protocol), seed_index, _ = planned
        return results(backbone, PROTOCOLS.index(protocol), seed_index)

    metrics = ["id_accuracy", "mca", "latency_ms"]
    wanted = Preferences().overridden(**preferences)
    grid = CandidateGrid("abc", PROTOCOLS[:4], seeds, wanted, metrics, probe_only)
    return Race(grid, metrics_of, max_backbones, effort)


def full_runs(race):
    candidates = (planned.candidate for planned in race.planned_runs if planned.full)
    return Counter((backbone, PROTOCOLS.index(protocol)) for backbone, protocol in candidates)


@pytest.mark.parametrize(("backbones", "fraction"), [(1, 0.55), (4, 0.25)])
@pytest.mark.slow
def test_racing_the_papers_grid_saves_most_of_its_work_and_adds_little_regret(backbones, fraction):
    rng, plans = np.random.default_rng(0), Plans(backbones)
    assert np.mean([added_regret(*simulate(rng, backbones)) for _ in range(400)]) <= 0.003
    _, done = plans.race(simulate(rng, backbones)[1])
    assert image_passes(done) <= fraction * image_passes(plans.full)


@pytest.mark.parametrize("seed", range(4))
def test_a_race_ends_the_same_on_any_slots_in_any_order_and_when_resumed(plans, seed):
    _, metrics = simulate(rng := np.random.default_rng(seed), 3)
    unbroken, done = plans.race(metrics, slots=1)
    shuffled, others = plans.race(metrics, slots=8, pick=lambda running: rng.integers(len(running)))
    kept = {step.key: shuffled.records[step.key] for step in others[: rng.integers(len(others))]}
    resumed, _ = plans.race(metrics, records=kept)
    assert outcomes(unbroken) == outcomes(shuffled) == outcomes(resumed)
    assert sorted(step.key for step in done) == sorted(step.key for step in others)
    assert {status for status, _ in outcomes(unbroken).values()} == {"complete", "skipped"}


@pytest.mark.parametrize("race", ["true", "false"])
def test_every_backbones_probe_is_scored_before_any_other_training_or_corruption(plans, race):
    _, done = plans.race(simulate(np.random.default_rng(0), 3)[1], f"race={race}", slots=1)
    third = [index for index, step in enumerate(done) if step.kind == "preview"][2]
    first_work = [step for step in done[: third + 1] if not step.on_driver]
    assert {step.kind for step in first_work} == {"hardware", "features", "probe", "preview"}
    assert len({s.model.network.weights.key for s in first_work if s.kind == "preview"}) == 3


@pytest.mark.parametrize("lost", ["failed", "diverged"])
def test_a_race_goes_on_past_runs_that_are_lost(plans, lost):
    def status(step):
        tuned = getattr(step, "model", step).kind == "finetune"
        return lost if tuned else "complete"

    schedule, _ = plans.race(simulate(np.random.default_rng(0), 3)[1], status=status)
    states = Counter((p.fine_tunes, state) for (_, p, _), (state, _) in outcomes(schedule).items())
    assert set(states) == {(True, lost), (True, "skipped"), (False, "complete"), (False, "skipped")}


def test_the_hopeless_get_no_corruptions_and_the_leader_gets_every_seed():
    def metrics(backbone, protocol, seed_index):
        accuracy = {"a": 0.5, "b": 0.9, "c": 0.7}[backbone] - 0.2 * (protocol > 1) + protocol / 100
        return {"id_accuracy": accuracy, "mca": accuracy}

    race = raced(metrics)
    assert full_runs(race) == {("b", 1): 3, ("b", 0): 2}
    assert [p for (backbone, p), *_ in race.planned_runs if backbone == "a"] == [PROBE]
    assert race.dropped["a", PROBE] == "its backbone's probe trailed b and c"
    assert race.dropped["c", PROBE] == f"it trailed {PROTOCOLS[1]} on b on the clean images"


def test_of_the_shortlisted_backbones_the_cheaper_is_fine_tuned_first():
    def metrics(backbone, protocol, seed_index):
        return dict.fromkeys(["id_accuracy", "mca"], {"a": 0.5, "b": 0.9, "c": 0.7}[backbone])

    race = raced(metrics, effort={"a": 1, "b": 3, "c": 2}.get)
    tuned = [b for (b, protocol), _, full in race.planned_runs if protocol != PROBE and not full]
    assert "".join(tuned) == "cccbbb"


def test_a_leader_that_fails_on_the_corruptions_gives_the_others_a_second_chance():
    def metrics(backbone, protocol, seed_index):
        brittle = (backbone, protocol) == ("a", 0)
        accuracy, mca = (0.9, 0.2) if brittle else (0.8, 0.7 + protocol / 100)
        return {"id_accuracy": accuracy, "mca": mca}

    assert full_runs(raced(metrics, max_backbones=1))["a", 3] == 3


def test_no_one_wins_on_one_lucky_seed():
    def metrics(backbone, protocol, seed_index):
        accuracy = 0.8 if protocol == 3 else 0.6 if seed_index else 0.81
        return {"id_accuracy": accuracy, "mca": accuracy}

    assert full_runs(raced(metrics, max_backbones=1))["a", 3] == 3


def test_a_backbone_that_breaks_a_limit_on_cost_is_not_shortlisted():
    def metrics(backbone, protocol, seed_index):
        size = "abc".index(backbone)
        return {"id_accuracy": 0.5 + size / 5, "mca": 0.5 + size / 5, "latency_ms": 10.0**size}

    race = raced(metrics, max_backbones=1, require=["latency_ms<20"])
    assert {backbone for backbone, _ in full_runs(race)} == {"b"}
    assert race.dropped["c", PROBE] == "its backbone breaks latency_ms < 20"


def test_a_backbone_that_is_only_probed_can_win_and_takes_no_place_on_the_shortlist():
    def metrics(backbone, protocol, seed_index):
        return dict.fromkeys(["id_accuracy", "mca"], {"a": 0.5, "b": 0.9, "c": 0.7}[backbone])

    race = raced(metrics, probe_only="b")
    assert {b for (b, protocol), *_ in race.planned_runs if protocol != PROBE} == {"a", "c"}
    assert full_runs(race)["b", 0] == 3
