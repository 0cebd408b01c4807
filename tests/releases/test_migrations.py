"""Running a sweep in an output of format 1, which release 0.1.0 wrote."""

import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

import adaptsweep
from orchestrator.inputs.ingest import Ingest
from orchestrator.maintenance import migrations
from orchestrator.results.stored_plan import Plan
from orchestrator.spec.reader import read_sweep
from orchestrator.store.location import Location
from orchestrator.store.store import FORMAT, store_format
from tests.support import counting_images, refusal, run_here, table

FEW = "grid={protocols: [LP, FT], seeds: [0]}"


@pytest.fixture
def old(unpack):
    folder = unpack("0.1.0")
    return SimpleNamespace(file=folder / "sweep.yaml", out=folder / "out")


def migrate(old, *overrides):
    """Convert the output, and return the notes that the user gets."""
    ingest, notes = Ingest(read_sweep(old.file, overrides)), []
    migrations.migrate(Location(str(old.out)), Plan(ingest.sweep, ingest.inputs), notes.append)
    return notes


def test_a_newer_metric_is_refused_until_the_sweep_is_run_again(old):
    assert "balanced_accuracy" in refusal("pareto", old.out, "--objectives", "balanced_accuracy")
    recalls = table(old.out, "details").query("suite == 'id' and metric == 'recall' and seed == 0")
    run_here(old.file, old.out, [FEW])
    results = table(old.out, "results").set_index("protocol")
    expected = recalls.groupby("protocol").value.agg(["mean", "min"]).loc[results.index]
    assert list(results.balanced_accuracy) == pytest.approx(list(expected["mean"]))
    assert list(results.worst_group_accuracy) == pytest.approx(list(expected["min"]))
    assert results[["anomaly_auroc_shifted", "latency_ms"]].notna().all(axis=None)


def test_it_is_converted_once_and_its_tables_are_kept(old):
    before = table(old.out, "results")
    assert len(migrate(old)) == 1
    assert store_format(Location(str(old.out))) == FORMAT
    run_here(old.file, old.out, [FEW])
    assert migrate(old) == []
    pd.testing.assert_frame_equal(table(old.out / "earlier/1", "results")[list(before)], before)


def test_a_converted_output_can_be_read_before_any_step_has_run(old):
    before = adaptsweep.load(old.out).recommend()
    migrate(old)
    assert adaptsweep.load(old.out).recommend() == before


def test_the_user_is_told_whether_the_models_are_trained_again(old, tmp_path):
    other = SimpleNamespace(file=old.file, out=shutil.copytree(old.out, tmp_path / "out"))
    assert "No model is trained again" in migrate(old)[0]
    assert "its models are trained again" in migrate(other, "data.seed=5")[0]


def test_only_the_clean_images_go_through_a_model_again(old):
    def timed(schedule):
        return any(key.startswith("latency") for key in schedule.records)

    run_here(old.file, old.out, until=timed)
    with counting_images() as batches:
        run_here(old.file, old.out, [FEW])
    sizes = table(old.out, "splits").split.value_counts()
    assert sum(batches) == sizes.drop("train").sum() + 6  # The blobs are not among the splits.


def test_an_interrupted_conversion_is_repeated(old, monkeypatch):
    def interrupted(location):
        raise KeyboardInterrupt

    before = table(old.out, "results").query("protocol in ['LP', 'FT'] and seed == 0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(migrations, "write_format", interrupted)
        migrate(old)
    done = run_here(old.file, old.out, [FEW])
    assert {step.kind for step in done} <= {"latency", "preview", "evaluate"}
    assert list(table(old.out, "results").mca) == list(before.mca)
    assert len(table(old.out / "earlier/1", "predictions")) > 0
