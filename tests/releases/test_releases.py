"""What each release stored opens whole, and nothing in it is trained again."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

from adaptation import load_model
from evaluation.metrics import METRICS
from tests.support import cli, planned, run_here, table

HERE = Path(__file__).parent
TABLES = ("results", "summary", "details", "search", "history", "contributions", "reliability")


@pytest.fixture(params=sorted(file.stem for file in HERE.glob("*.keys")))
def release(request, tmp_path):
    """A folder with what `record.py` kept of a release. It bears the release's name."""
    with tarfile.open(HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / request.param, filter="data")
    return tmp_path / request.param


def assert_predicts_as_released(model, release):
    expected = pd.read_csv(release / "predictions.csv")
    found = load_model(model).predict([release / path for path in expected.path])
    assert found[["label", "anomaly"]].equals(expected[["label", "anomaly"]])
    assert list(found.confidence) == pytest.approx(list(expected.confidence), abs=1e-4)


def test_every_step_has_the_key_that_it_was_stored_under(release):
    *_, schedule = planned(release / "sweep.yaml", release / "out")
    assert sorted(schedule.graph.steps) == (HERE / f"{release.name}.keys").read_text().split()


def test_running_again_does_no_step_and_writes_the_same_tables(release):
    out = release / "out"
    before = {name: table(out, name) for name in TABLES}
    for file in out.glob("*.parquet"):
        file.unlink()
    assert run_here(release / "sweep.yaml", out) == []
    for name, expected in before.items():
        expected = expected.drop(columns="train_seconds", errors="ignore")
        pd.testing.assert_frame_equal(table(out, name)[list(expected)], expected, check_exact=True)


def test_every_command_reads_the_output_as_it_is(release):
    assert "28 complete of 28 runs" in cli("status", release / "out").stdout
    assert "\nUse " in cli("pareto", release / "out").stdout
    assert cli("report", release / "out").exit_code == 0


def test_the_exported_model_predicts_as_it_did(release):
    assert_predicts_as_released(release / "model", release)


def test_exporting_again_gives_the_same_model(release):
    assert cli("export", release / "out", "LP+FT", "--to", release / "again").exit_code == 0
    assert_predicts_as_released(release / "again", release)
    metrics = load_model(release / "again").metrics
    assert metrics == load_model(release / "model").metrics and set(metrics) <= set(METRICS)
