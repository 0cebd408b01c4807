"""What each release stored opens whole, and nothing in it is trained again."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

import adaptsweep
from adaptation import load_model
from evaluation.metrics import METRICS
from orchestrator.results.reader import Output
from orchestrator.results.stored_plan import Plan
from orchestrator.results.tables import Tables
from tests.support import cli, counting_images, planned, run_here, table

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


@pytest.mark.slow
def test_it_keeps_its_draws_and_its_format_where_a_new_output_draws_anew(release):
    file, out, before = release / "sweep.yaml", release / "out", table(release / "out", "splits")
    note = cli("run", file, "--out", out).stderr
    assert "keeps the splits" in note and "keeps the" in cli("check", file, "--out", out).stdout
    assert [len(table(out, "splits")), Output(str(out)).setup["format"]] == [len(before), 1]

    def class_of_one_image(folder, seed):
        changes = f"data.seed={seed}", "data.ood=[{path: train, limit: 1}]"
        return planned(file, folder, changes)[0].survey.ood[0].labels.item()

    assert {class_of_one_image(out, seed) for seed in range(4)} == {0}
    assert len({class_of_one_image(release / "new", seed) for seed in range(4)}) > 1


def test_running_again_does_no_step_and_writes_the_same_tables(release):
    out = release / "out"
    before = {name: table(out, name) for name in TABLES}
    for file in out.glob("*.parquet"):
        file.unlink()
    assert run_here(release / "sweep.yaml", out) == []
    for name, expected in before.items():
        expected, found = expected.drop(columns="train_seconds", errors="ignore"), table(out, name)
        if name == "contributions":  # They are worked out again, with those of the newer metrics.
            found = found[found.metric.isin(expected.metric)].reset_index(drop=True)
        exactly = {"atol": 1e-15, "rtol": 0} if name == "contributions" else {"check_exact": True}
        pd.testing.assert_frame_equal(found[list(expected)], expected, **exactly)


@pytest.mark.slow
def test_running_again_adds_balanced_accuracy_from_the_stored_predictions(release):
    out, balanced = release / "out", ("--objectives", "balanced_accuracy")
    assert "Run its sweep again" in cli("pareto", out, *balanced).stderr
    details, steps = table(out, "details"), table(out, "steps").set_index("key")
    assert run_here(release / "sweep.yaml", out) == []
    pd.testing.assert_frame_equal(table(out, "steps").set_index("key"), steps, check_like=True)
    stored = details.query("suite == 'id' and metric == 'balanced_accuracy'").value
    assert list(table(out, "results").balanced_accuracy) == pytest.approx(list(stored))
    intervals = pd.read_csv(out / "report/intervals.csv").query("metric == 'balanced_accuracy'")
    assert set(intervals.basis) == {"seeds and images"}
    assert "\nUse " in cli("pareto", out, *balanced).stdout


@pytest.mark.slow
def test_a_cost_that_becomes_an_aim_is_all_that_is_measured(release):
    file, out, aims = release / "sweep.yaml", release / "out", ["require=[latency_ms<1000]"]
    assert "among its objectives" in cli("pareto", out, "--require", "latency_ms<9").stderr
    ingest, store, schedule = planned(file, out, aims)
    Tables(Plan(ingest.sweep, ingest.inputs), schedule, store).write()  # As a driver begins.
    assert [step.kind for step in run_here(file, out, aims)] == ["latency"]
    assert " ms for an image" in " ".join(cli("pareto", out).stdout.split())


@pytest.mark.slow
def test_a_second_backbone_trains_nothing_of_the_first_again(release):
    file, out = release / "sweep.yaml", release / "out"
    first, before = yaml.safe_load(file.read_bytes())["backbone"], table(out, "results")
    both = json.dumps([first, first | {"label": "smaller", "image_size": 16}])
    done = run_here(file, out, [f"backbone={both}", "grid={protocols: [LP], seeds: [0]}"])
    models = [step for step in done if step.kind in ("features", "probe")]
    assert {step.network.weights.backbone.image_size for step in models} == {16}
    assert table(out, "results").evaluation_key[0] == before.evaluation_key[0]


@pytest.mark.slow
def test_a_search_by_balanced_accuracy_trains_no_stored_candidate_again(release):
    changes = "search.metric=balanced_accuracy", "grid={protocols: [LP, FT], seeds: [0]}"
    done = run_here(release / "sweep.yaml", release / "out", changes)
    assert {step.kind for step in done} - {"evaluate", "attack"} == {"validate"}
    search = table(release / "out", "search").query("status == 'complete'")
    best = search.groupby("base").val_balanced_accuracy.max()
    assert search[search.chosen].set_index("base").val_balanced_accuracy.to_dict() == best.to_dict()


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


def test_an_output_that_was_killed_in_its_first_run_can_be_exported(release):
    setup = json.loads((release / "out/sweep.json").read_bytes())
    (release / "out/sweep.json").write_text(json.dumps(setup | {"precision": None, "hardware": {}}))
    for file in release.glob("out/*.parquet"):
        file.unlink()
    assert cli("export", release / "out", "LP+FT", "--to", release / "again").exit_code == 0
    assert_predicts_as_released(release / "again", release)


@pytest.mark.slow
def test_a_new_anomaly_set_is_all_that_goes_through_the_stored_models(release):
    file, out = release / "sweep.yaml", release / "out"
    results, details = table(out, "results"), table(out, "details")
    added = "data.anomalies=[odd, {dataset: blobs, limit: 6}, {dataset: gaussian, limit: 7}]"
    with counting_images() as batches:
        run_here(file, out, [added])
    assert batches == [7] * (results.query("base != 'LP'").model_key.nunique() + 1)
    same = [name for name in METRICS if name in results and name != "anomaly_auroc"]
    pd.testing.assert_frame_equal(table(out, "results")[same], results[same], rtol=1e-12)
    kept = table(out, "details").query("dataset != 'gaussian' and metric in @details.metric")
    kept = kept.reset_index(drop=True)
    pd.testing.assert_frame_equal(kept[list(details)], details, check_exact=True)


@pytest.mark.slow
def test_without_one_of_its_ood_sets_a_runs_distortion_is_that_of_the_other(release):
    file, out = release / "sweep.yaml", release / "out"
    both = table(out, "results").query("protocol in ['FT', 'LP+FT'] and seed == 0").cka_ood
    alone = {}
    for name in ("shift", "larger"):
        run_here(file, out, [f"data.ood=[{name}]", "grid={protocols: [FT, LP+FT], seeds: [0]}"])
        alone[name] = table(out, "results").cka_ood
    assert (alone["shift"] - alone["larger"]).abs().max() > 0.01
    assert list((alone["shift"] + alone["larger"]) / 2) == pytest.approx(list(both), abs=1e-4)


@pytest.mark.slow
def test_running_again_adds_the_worst_group_and_the_shifted_figures_from_what_is_stored(release):
    out = release / "out"
    assert run_here(release / "sweep.yaml", out) == []
    results, recalls = table(out, "results"), table(out, "details").query("metric == 'recall'")
    worst = recalls.query("suite == 'id'").groupby(["protocol", "seed"], sort=False).value.min()
    assert list(results.worst_group_accuracy) == pytest.approx(list(worst))
    assert results[["anomaly_auroc_shifted", "ood_false_alarms"]].notna().all(axis=None)


@pytest.mark.parametrize("score", ["energy", "knn"])
@pytest.mark.slow
def test_another_anomaly_score_trains_nothing_and_corrupts_nothing_again(release, score):
    file, out = release / "sweep.yaml", release / "out"
    before = table(out, "results").query("protocol in ['LP', 'FT'] and seed == 0")
    changes = f"anomaly.score={score}", "grid={protocols: [LP, FT], seeds: [0]}"
    planned(file, out)  # Reading the weights for the first time sends an image through them.
    with counting_images() as batches:
        done = run_here(file, out, changes)
    sizes = table(out, "splits").split.value_counts()
    passes = sizes.drop("train").sum() + (score == "knn") * sizes[["train", "validation"]].sum()
    assert {step.kind for step in done} == {"evaluate", "preview"}
    assert sum(batches) == passes + 6  # The blobs are not among the splits.
    after, details = table(out, "results"), table(out, "details")
    assert list(after.mca) == list(before.mca)
    own = details[details.metric == f"auroc_{score}"].groupby("protocol", sort=False).value.mean()
    assert list(after.anomaly_auroc) == pytest.approx(list(own))


@pytest.mark.slow
def test_it_gains_its_predictions_without_a_step(release):
    out, from_the_store = release / "out", adaptsweep.load(release / "out").predictions
    assert run_here(release / "sweep.yaml", out) == []
    found = table(out, "predictions")
    assert found.drop(columns="path").equals(from_the_store.drop(columns="path"))
    test = found[found.dataset == "test"]
    right = (test.label == test.prediction).groupby([test.protocol, test.seed], sort=False)
    assert list(right.mean()) == list(table(out, "results").id_accuracy)
    assert [Path(path).parent.name for path in found.path] == list(found.label)


def test_the_exported_model_is_evaluated_beside_the_figures_that_it_has(release):
    found = json.loads(cli("evaluate", release / "model", release / "test", "--json").stdout)
    assert found["accuracy"] == found["run"]["accuracy"] and found["run"]["intervals"] == {}


@pytest.mark.slow
def test_it_shows_its_mistakes_and_is_cleaned_as_it_is(release):
    out, front = release / "out", cli("pareto", release / "out").stdout
    assert "Freed" in cli("clean", out, "--keep", "recommended").stdout
    assert (
        cli("mistakes", out).exit_code == cli("export", out, "--to", release / "m").exit_code == 0
    )
    assert cli("pareto", out).stdout == front and run_here(release / "sweep.yaml", out) == []
