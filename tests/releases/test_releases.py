"""What each release stored opens whole, and with its settings nothing is trained again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import adaptsweep
from adaptation import load_model
from adaptation.methods.model_step import ModelStep
from orchestrator.maintenance.migrations import open_output
from orchestrator.results.stored_sweep import StoredSweep
from tests.support import cli, cli_json, run_here, table

TABLES = ("results", "summary", "details", "search", "history", "contributions", "reliability")
# The changelog's steps for keeping the defaults of both releases.
AS_RELEASED = [
    "ensembles=false",
    "search.halving=false",
    "lp.init=random",
    "search.widen=0",
    "data.group_copies=false",
    "data.ood[1].stored_size=48",
]


def assert_predicts_as_released(model, release):
    expected = pd.read_csv(release / "predictions.csv")
    found = load_model(model).predict([release / path for path in expected.path])
    assert found[["label", "anomaly"]].equals(expected[["label", "anomaly"]])
    assert list(found.confidence) == pytest.approx(list(expected.confidence), abs=1e-4)


def export_again(release):
    """Export the run that the release exported, and return the folder."""
    config = json.loads((release / "model/config.json").read_bytes())
    backbone = ["--backbone", label] if (label := config.get("backbone_label")) else []
    cli("export", release / "out", config["protocol"], *backbone, "--to", release / "again")
    return release / "again"


def test_every_step_has_the_key_that_it_was_stored_under(release):
    graph = StoredSweep(open_output(str(release / "out"))).schedule.graph
    stored = set(Path(__file__).with_name(f"{release.name}.keys").read_text().split())
    # A plan names the corrupted sets, but not the images that they were made from.
    assert {key.partition("-")[0] for key in stored - graph.steps.keys()} <= {"images"}


def test_its_tables_load_as_they_were_stored(release):
    results = adaptsweep.load(release / "out")
    for name, loaded in {"results": results.runs, "details": results.details}.items():
        stored = table(release / "out", name)
        pd.testing.assert_frame_equal(loaded[list(stored)], stored)


def test_its_predictions_give_its_accuracies(release):
    test = adaptsweep.load(release / "out").predictions.query("dataset == 'test'")
    runs = test.groupby(["backbone", "protocol", "seed"], sort=False)
    accuracies = [(run.label == run.prediction).mean() for _, run in runs]
    assert accuracies == list(table(release / "out", "results").id_accuracy.dropna())
    assert [Path(path).parent.name for path in test.path] == list(test.label)


def test_status_and_pareto_read_it_and_change_nothing(release):
    def files():
        return {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}

    out = release / "out"
    before, summary = files(), table(out, "summary")
    assert f"of {len(table(out, 'results'))} runs" in cli("status", out).stdout
    assert len(cli_json("pareto", out)["front"]) == summary.pareto.sum()
    assert files() == before


@pytest.mark.slow
def test_it_is_reported_and_shows_its_mistakes(release):
    (release / "out/report.html").unlink()
    cli("report", release / "out")
    cli("mistakes", release / "out")
    assert {page.name for page in release.glob("out/*.html")} == {"report.html", "mistakes.html"}


@pytest.mark.slow
def test_once_cleaned_it_gives_the_same_recommendation_and_exports_it(release):
    out, before = release / "out", cli_json("pareto", release / "out")
    models = len(list(out.glob("store/steps/*/model.safetensors")))
    cli("clean", out, "--keep", "recommended")
    assert len(list(out.glob("store/steps/*/model.safetensors"))) < models
    assert cli_json("pareto", out) == before
    cli("export", out, "--to", release / "again")


def test_with_the_old_defaults_stated_it_trains_nothing_and_gives_the_same_metrics(release):
    out, keys = release / "out", ["backbone", "protocol", "seed"]
    before = adaptsweep.load(out).runs.dropna(subset="id_accuracy").set_index(keys)
    preferences = open_output(str(out)).manifest["sweep"]
    stated = [f"{key}={json.dumps(preferences[key])}" for key in ("objectives", "margins")]
    stated.append(f"data.validation={preferences['data']['validation']}")
    done = run_here(release / "sweep.yaml", out, [*AS_RELEASED, *stated])
    assert not any(isinstance(step, ModelStep) for step in done)
    metrics = ["model_key", "id_accuracy", "ood_accuracy", "rms_clean", "anomaly_auroc"]
    after = table(out, "results").set_index(keys).loc[before.index]
    # An evaluation on another processor rounds differently.
    pd.testing.assert_frame_equal(after[metrics], before[metrics], rtol=0, atol=1e-4)


def test_a_run_with_todays_defaults_and_a_clean_leave_it_whole_under_earlier(release):
    out, before = release / "out", cli_json("pareto", release / "out")
    tables = {name: table(out, name) for name in TABLES}
    cli("export", out, "--to", release / "before")
    run_here(release / "sweep.yaml", out, ["grid={protocols: [LP], seeds: [0]}"])
    cli("clean", out, "--keep", "recommended")
    assert all(table(out / "earlier/1", name).equals(each) for name, each in tables.items())
    assert cli_json("pareto", out / "earlier/1") == before
    cli("export", out / "earlier/1", "--to", release / "after")
    for file in (release / "before").iterdir():
        assert (release / "after" / file.name).read_bytes() == file.read_bytes()


def test_its_exported_model_predicts_as_it_did(release):
    assert_predicts_as_released(release / "model", release)


def test_its_exported_model_is_evaluated_beside_its_own_metrics(release):
    found = cli_json("evaluate", release / "model", release / "test")
    assert found["accuracy"] == found["run"]["accuracy"]


def test_exporting_again_gives_the_same_model(release):
    assert_predicts_as_released(again := export_again(release), release)
    assert load_model(again).metrics == load_model(release / "model").metrics


def test_an_output_that_was_killed_before_it_wrote_a_table_can_be_exported(release):
    manifest = json.loads((file := release / "out/sweep.json").read_bytes())
    file.write_text(json.dumps(manifest | {"precision": None, "hardware": {}}))
    for file in release.glob("out/*.parquet"):
        file.unlink()
    assert_predicts_as_released(export_again(release), release)
