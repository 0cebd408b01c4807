"""The probe that runs first while backbones download, or when the budget is short."""

import subprocess
import sys
import time

import pytest

from orchestrator import first_probe
from orchestrator.inputs.ingest import splits_for_storing
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.spec.reader import read_sweep
from orchestrator.store.location import Location
from tests.support import FOLDS, LocalDriver, cli, run_here, table, tiny_sweep


@pytest.fixture
def sweep(data):
    both = [{"name": n, "weights": f"{n}.safetensors"} for n in ("test_resnet", "test_vit")]
    given = tiny_sweep(data, data=FOLDS | {"test": None}, grid={"protocols": ["LP", "LP+FT"]})
    return given | {"backbone": both, "lp": {}, "ft": {"epochs": 1, "lr": 0.001}}


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def download():
    """A process that runs until its input is closed."""
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE) as each:
        yield each


@pytest.fixture
def slow(monkeypatch):
    """With these guesses, 100 s are short for 60 images."""
    monkeypatch.setattr(first_probe, "_FEWEST", 10)
    monkeypatch.setattr(first_probe, "_GUESSED_RATE", 0.25)


def run_in_turn(given, out, budget, download=None, after_each=lambda: None):
    """Return each sweep that was run, as (whole, training images, images that were embedded)."""
    sweep, ran = read_sweep(given), []
    splits, location = splits_for_storing(sweep), Location(str(out))
    for phase in first_probe.phases_of(sweep, splits, location, budget, download):
        driver = LocalDriver(phase.ingest, out, False, lambda schedule: False, Observer())
        driver.run(None)
        embedded = sum(step.images.count for step in driver.steps_run if step.kind == "features")
        ran.append((phase.whole, len(phase.ingest.splits.train.listing), embedded))
        after_each()
    return ran


def test_with_time_and_every_backbone_at_hand_there_is_none(sweep, tmp_path):
    assert run_in_turn(sweep, tmp_path / "out", Budget(600, time.monotonic())) == [(True, 60, 120)]


def test_it_answers_during_a_download_and_the_sweep_reuses_it(sweep, tmp_path, download):
    ran = run_in_turn(sweep, tmp_path / "out", Budget(), download, download.stdin.close)
    assert ran == [(False, 60, 60), (True, 60, 60)]
    assert not (tmp_path / "out/earlier").exists()


def test_a_download_that_outlasts_the_budget_leaves_a_model(sweep, tmp_path, download):
    ran = run_in_turn(sweep, tmp_path / "out", Budget(1, time.monotonic() - 1), download)
    assert ran == [(False, 60, 60)]
    cli("export", tmp_path / "out", "--to", tmp_path / "model")


def test_a_short_budget_gets_a_model_of_every_class(sweep, tmp_path, clock, slow):
    ran = run_in_turn(sweep, tmp_path / "out", Budget(100), None, lambda: clock.insert(0, 99))
    ((whole, images, _),) = ran
    assert (whole, 15 <= images <= 30) == (False, True)
    assert set(table(tmp_path / "out", "splits").label) == {"a", "b", "c"}
    cli("export", tmp_path / "out", "--to", tmp_path / "model")


def test_the_same_budget_again_adds_images_until_it_has_all(sweep, tmp_path, clock, slow):
    ran = []
    while not (ran and ran[-1][0]):
        budget, end = Budget(100, clock[0]), clock[0] + 99
        ran += run_in_turn(
            sweep, tmp_path / "out", budget, None, lambda end=end: clock.insert(0, end)
        )
    counts = [images for _, images, _ in ran]
    assert counts == sorted(counts)
    assert (len(ran) > 2, sum(embedded for *_, embedded in ran)) == (True, 2 * 60)


def test_a_probe_that_was_quick_leads_to_the_whole_sweep(sweep, tmp_path, clock, slow):
    ran = run_in_turn(sweep, tmp_path / "out", Budget(100), None, lambda: clock.insert(0, 1))
    assert [whole for whole, *_ in ran] == [False, True]


def test_finished_results_are_never_replaced_by_it(sweep, tmp_path, clock, slow, download):
    run_here(sweep, tmp_path / "out")
    download.stdin.close()
    assert run_in_turn(sweep, tmp_path / "out", Budget(1), download) == [(True, 60, 0)]
