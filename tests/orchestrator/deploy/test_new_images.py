"""`predict` and `evaluate`, with an exported model."""

import io
import os
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, recall_score

from adaptation import load_model
from tests.support import (
    ADAPTSWEEP,
    cli,
    cli_json,
    frame_of,
    process,
    refusal,
    table,
    write_classes,
)


@pytest.fixture(scope="module")
def model(swept, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    cli("export", swept.out, "LP+FT", "--to", folder)
    return folder


def rows(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_top_ranks_the_classes_by_probabilities_that_sum_to_one(model, data):
    one = rows(cli("predict", model, data / "test"))
    result = cli("predict", model, data / "test", "--top", 5)
    found = rows(result)
    assert found[list(one)].equals(one)
    assert "only 3 classes" in result.stderr
    assert all(sorted(row) == ["a", "b", "c"] for row in found.filter(like="label").to_numpy())
    chances = found.filter(like="confidence").to_numpy()
    assert np.allclose(chances.sum(axis=1), 1, atol=1e-5)
    assert (np.diff(chances) <= 0).all()


def test_unreadable_files_are_all_named_and_can_be_skipped(model, data, tmp_path):
    for name in ("first", "last"):
        (tmp_path / f"{name}.png").write_text("no image")
    images = tmp_path / "first.png", *[data / "test"] * 30, tmp_path / "last.png"
    refused = cli("predict", model, *images, status=2)
    skipping = cli("predict", model, *images, "--skip-unreadable")
    assert refused.stdout == ""
    for result in (refused, skipping):
        assert "first.png" in result.stderr
        assert "last.png" in result.stderr
    assert list(rows(skipping).path) == list(map(str, frame_of(data / "test").path)) * 30
    assert rows(cli("predict", model, images[0], "--skip-unreadable")).empty


def test_on_the_test_images_evaluate_gives_the_runs_metrics(swept, model, data):
    found = cli_json("evaluate", model, data / "test", "--anomalies", data / "odd")
    run = table(swept.out, "results").set_index("protocol").loc["LP+FT"]
    own = table(swept.out, "predictions").query("protocol == 'LP+FT' and dataset == 'test'")
    assert found["accuracy"] == run.id_accuracy == accuracy_score(own.label, own.prediction)
    details = table(swept.out, "details").query("protocol == 'LP+FT' & dataset in ['test', 'odd']")
    metrics = details.dropna(subset="value").groupby(["suite", "metric"]).value.first()
    for name in ("balanced_accuracy", "rms", "rms_scaled", "flagged"):
        expected = metrics["id", name.replace("flagged", "flagged_msp")]
        assert found[name] == pytest.approx(expected) == found["run"][name]
        assert found["intervals"][name] == pytest.approx(found["run"]["intervals"][name])
    assert found["anomaly_auroc"] == pytest.approx(metrics["anomaly", "auroc"])
    assert found["anomalies_flagged"] == pytest.approx(metrics["anomaly", "flagged_msp"])
    assert found["run"]["anomaly_auroc"] == run.anomaly_auroc


def test_classes_match_by_name_and_the_interval_is_near_wilsons(model, tmp_path):
    frame = frame_of(write_classes(tmp_path / "new", ["b", "c"], 100, seed=7)).iloc[50:]
    truth, guesses = frame.label, load_model(model).predict(frame.path).label
    named = frame.assign(label=truth.map({"b": "B", "c": "see"})).rename(columns={"label": "kind"})
    named.to_csv(tmp_path / "new.csv", index=False)
    source = f"{{path: {tmp_path / 'new.csv'}, columns: {{label: kind}}"
    assert 'no training class matches "see"' in refusal("evaluate", model, source + "}")
    found = cli_json("evaluate", model, source + ", class_map: {see: c}}")
    recall = recall_score(truth, guesses, labels=["b", "c"], average="macro")
    assert found["balanced_accuracy"] == pytest.approx(recall)
    wilson = binomtest(sum(truth.to_numpy() == guesses), 150).proportion_ci(method="wilson")
    assert found["intervals"]["accuracy"] == pytest.approx(list(wilson), abs=0.015)
    assert 'no image is of the class "a"' in found["warnings"][0]
    assert len(rows(cli("predict", model, source + "}"))) == 150


@pytest.mark.slow
def test_evaluate_needs_no_ray(model, data):
    code = "import sys; sys.modules['ray'] = None; from orchestrator.cli import app; app()"
    printed = process(sys.executable, "-c", code, "evaluate", model, data / "test").stdout
    assert f"{load_model(model).metrics['id_accuracy']:.3f}" in printed


def test_evaluate_leaves_out_and_counts_the_images_that_made_the_model(model, own_data):
    for path in own_data.glob("train/*/*.png"):
        path.rename(own_data / "test" / path.parent.name / f"old {path.name}")
    found = cli_json("evaluate", model, own_data / "test")
    assert (found["images"], found["accuracy"]) == (24, found["run"]["accuracy"])
    assert "left out 60 images" in found["notes"][0]


def test_evaluate_on_an_ood_set_gives_the_runs_ood_accuracy(model, swept, data):
    expected = table(swept.out, "results").set_index("protocol").ood_accuracy["LP+FT"]
    assert cli_json("evaluate", model, data / "shift")["accuracy"] == expected


def test_predict_fails_if_its_unbuffered_output_is_cut_short(model, data, tmp_path):
    script = 'trap "" XFSZ; ulimit -f 1; exec "$@" >"$0"'
    line = "bash", "-c", script, tmp_path / "p.csv", *ADAPTSWEEP, "predict", model, data / "train"
    said = process(*line, status=1, env=os.environ | {"PYTHONUNBUFFERED": "1"}).stderr
    assert "File too large" in said
