"""Running a sweep in an output of format 1, which release 0.1.0 wrote."""

from types import SimpleNamespace

import pytest

from orchestrator import driver
from orchestrator.store.location import Location
from orchestrator.store.store import FORMAT, store_format
from tests.support import cli_json, refusal, run_here, table

FEW = "grid={protocols: [LP], seeds: [0]}"


@pytest.fixture
def old(unpack):
    folder = unpack("0.1.0")
    return SimpleNamespace(file=folder / "sweep.yaml", out=folder / "out")


def test_a_newer_metric_is_refused_until_the_sweep_is_run_again(old):
    assert "balanced_accuracy" in refusal("pareto", old.out, "--objectives", "balanced_accuracy")
    run_here(old.file, old.out, [FEW])
    assert cli_json("pareto", old.out, "--objectives", "balanced_accuracy")["front"]


def test_it_is_converted_once(old):
    for _ in range(2):
        run_here(old.file, old.out, [FEW])
    assert store_format(Location(str(old.out))) == FORMAT
    assert [folder.name for folder in (old.out / "earlier").iterdir()] == ["1"]


def test_an_interrupted_conversion_loses_nothing(old, monkeypatch):
    def interrupted(location):
        raise KeyboardInterrupt

    before = cli_json("pareto", old.out)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "write_format", interrupted)
        run_here(old.file, old.out, [FEW])
    run_here(old.file, old.out, [FEW])
    assert cli_json("pareto", old.out / "earlier/1") == before
    assert set(table(old.out, "results").status) == {"complete"}
