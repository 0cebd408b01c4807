"""Nothing that a user has, or that a run has finished, is lost to a later command."""

import json
import shutil

import pytest

import adaptsweep
from orchestrator.store.attempt import Attempt
from tests.support import (
    cli,
    cli_json,
    planned,
    refusal,
    run_here,
    shared_folder,
    table,
    write_classes,
    write_sweep,
)

PROBE = {"grid": {"protocols": ["LP"]}}


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    def fill(folder):
        run_here(write_sweep(folder / "s.yaml", data, **PROBE), folder / "out", report=True)

    return shared_folder(tmp_path_factory, "one probe", fill)


@pytest.fixture
def file(finished):
    return finished / "s.yaml"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished / "out", tmp_path / "out")


def test_a_run_that_only_adds_results_keeps_no_earlier_ones(file, out):
    run_here(file, out, ["grid.seeds=[0, 1]"])
    assert not (out / "earlier").exists()


def test_every_reading_command_takes_replaced_results_even_after_clean(file, out, data, tmp_path):
    before, other = cli_json("pareto", out), f"{data}/test_convnext.safetensors"
    run_here(file, out, [f"backbone={{name: test_convnext, weights: {other}}}"], said=(said := []))
    assert any("trained anew" in each and "earlier/1" in each for each in said)
    cli("clean", out, "--keep", "recommended")
    earlier = out / "earlier/1"
    assert cli_json("pareto", earlier) == before
    assert "1 complete" in cli("status", earlier).stdout
    assert str(earlier) in cli("mistakes", earlier).stdout
    assert "test_resnet" in (earlier / "report.html").read_text()
    cli("export", earlier, "--to", tmp_path / "model")
    assert adaptsweep.load_model(tmp_path / "model").metrics["id_accuracy"] > 0


def test_each_replacement_gets_the_next_number(file, out):
    for rate in (0.01, 0.1):
        run_here(file, out, [f"lp.lr={rate}"])
    assert [table(out / f"earlier/{n}", "results").lp_lr.item() for n in (1, 2)] == [0.03, 0.01]


def test_a_rerun_that_finishes_nothing_leaves_no_stale_report(file, out):
    run_here(file, out, ["lp.lr=0.01"], until=lambda schedule: True)
    assert not (out / "report.html").exists()
    assert table(out / "earlier/1", "results").id_accuracy.notna().all()


def test_earlier_results_are_neither_run_in_nor_cleaned(file, out):
    run_here(file, out, ["lp.lr=0.01"])
    assert "earlier results" in refusal("run", file, "--out", out / "earlier/1")
    assert "earlier results" in refusal("clean", out / "earlier/1")


def test_another_task_is_refused_on_a_used_output(data, out, tmp_path):
    sets = {"train": str(write_classes(tmp_path / "cars", ["x", "y"], 15, seed=9)), "test": 0.2}
    other = write_sweep(tmp_path / "other.yaml", data, data=sets, **PROBE)
    assert "another task" in refusal("run", other, "--out", out)


@pytest.mark.parametrize("name", ["suspects.csv", "mistakes.html", "contact-sheet.png"])
def test_a_file_that_the_user_changed_stays_and_ours_gets_another_name(name, file, out):
    line = ["check", file, "--out", out] if name.endswith("png") else ["mistakes", out]
    cli(*line)
    (out / name).write_bytes(annotated := (out / name).read_bytes() + b"seen")
    assert name.replace(".", "-2.") in cli(*line).stdout
    assert (out / name).read_bytes() == annotated


DAMAGE = {
    "store/plan.json": lambda content: content[:100],
    "results.parquet": lambda content: bytes(len(content)),
    "report/leaderboard.csv": lambda content: b"",
}


@pytest.mark.parametrize("name", DAMAGE)
def test_running_again_repairs_a_damaged_file(name, file, out):
    (out / name).write_bytes(DAMAGE[name](whole := (out / name).read_bytes()))
    assert run_here(file, out, report=True) == []
    assert (out / name).read_bytes() == whole


def test_an_edited_report_file_is_set_aside_before_it_is_replaced(out):
    (out / "report/leaderboard.md").write_text("my notes")
    assert "had been changed" in cli("report", out).stderr
    assert [f.read_text() for f in out.glob("store/set-aside/*/report/*")] == ["my notes"]


def test_no_list_of_files_makes_report_delete_outside_the_output(out):
    listed = json.loads((ledger := out / ".written/report.json").read_text())
    outside = shutil.copy(out / "report.html", out.parent / "x")
    ledger.write_text(json.dumps(listed | {"../x": listed["report.html"]}))
    cli("report", out)
    assert outside.exists()


@pytest.mark.parametrize(
    "pattern", ["backbones/*/*.safetensors", "fingerprints.db", "near-copies/*/*.npz"]
)
def test_a_damaged_cache_is_rebuilt(pattern, file, out, empty_cache):
    assert run_here(file, out) == []
    (cached,) = empty_cache.glob(pattern)
    cached.write_bytes(cached.read_bytes()[: cached.stat().st_size // 2])
    run_here(file, fresh := out.with_name("fresh"))
    assert table(fresh, "predictions").equals(table(out, "predictions"))


def test_truncated_weights_that_were_stored_under_the_good_key_are_stored_again(file, out):
    ingest, store, _ = planned(file, out)
    with Attempt(store, ingest.inputs[0].weights) as attempt:
        attempt.write("backbone.safetensors", [b"half"])
        attempt.commit(status="complete")
    run_here(file, out, ["grid.protocols=[LP, FT]"])
    assert set(table(out, "results").status) == {"complete"}
