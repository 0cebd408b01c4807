"""Every method from a sweep file to an exported model, on a ResNet, a ConvNeXt and a ViT."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.special import expit

import adaptsweep
from adaptation.models.network import serialise
from orchestrator.results.reader import Output
from orchestrator.worker.workspace import Workspace
from tests.support import (
    Tape,
    cli,
    cpu_workspace,
    run_here,
    stored_runs,
    stored_test_predictions,
    table,
    write_sites,
    write_sweep,
)

TUNED = ["LoRA", "LP+(LoRA+mixup)", "LP+(Last+randaug)"]
PROTOCOLS = ["LP", *TUNED, "LP+DFR", "FT+DFR", "LP+LoRA+DFR", "WiSE(LP+LoRA)"]
SCORES = {"test_resnet": "knn", "test_convnext": "energy", "test_vit": "mahalanobis"}
BRIEF = {"epochs": 2, "batch_size": 16, "lr": 1e-3, "warmup": 0.2, "layer_decay": 0.8}


@pytest.fixture(scope="module", params=list(SCORES))
def out(request, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    sets = {name: write_sites(folder / f"{name}.csv", data / name) for name in ("train", "test")}
    changes = {
        "data": sets | {"validation": 0.6, "ood": ["shift"], "anomalies": ["odd"]},
        "grid": {"protocols": PROTOCOLS},
        "lora": BRIEF | {"rank": 2},
        "last": BRIEF | {"batchnorm": "train"},
        "dfr": {"c": [1, 10], "draws": 2},
        "anomaly": {"score": SCORES[request.param], "false_alarms": 0.3},
        "depth": {"neighbours": 5},
    }
    run_here(write_sweep(folder / "sweep.yaml", data, request.param, **changes), folder / "out")
    return folder / "out"


def runs_and_workspace(out, scratch):
    return stored_runs(out), cpu_workspace(Output(str(out)).store, scratch)


def test_each_export_reproduces_its_runs_predictions_and_flags(out, tmp_path):
    results, details = adaptsweep.load(out), table(out, "details")
    assert set(results.runs.status) == {"complete"}
    score = Output(str(out)).manifest["sweep"]["anomaly"]["score"]
    for protocol in PROTOCOLS:
        cli("export", out, protocol, "--to", tmp_path / protocol)
        model = adaptsweep.load_model(tmp_path / protocol)
        paths, stored = stored_test_predictions(out, protocol)
        found = model.predict(paths)
        assert list(found.label) == [model.classes[index] for index in stored.prediction]
        assert np.array_equal(found.confidence, expit(stored.scaled_log_odds.to_numpy(float)))
        own = details[(details.protocol == protocol) & (details.metric == f"flagged_{score}")]
        for suite, split in (("id", "test"), ("anomaly", "anomaly")):
            images = results.splits.path[results.splits.split == split]
            assert model.predict(images).anomaly.mean() == own.value[own.suite == suite].item()
    config = json.loads((tmp_path / "LP/config.json").read_bytes())
    assert (config["format_version"], config["anomaly_score"]) == (3, score)


@pytest.mark.parametrize("protocol", [*TUNED, "FT+DFR"])
def test_resuming_gives_the_stored_tensors(out, tmp_path, protocol):
    runs, workspace = runs_and_workspace(out, tmp_path)
    step = runs[protocol].model
    _, history = step.fit(workspace, tape := Tape())
    resumed, again = step.fit(workspace, later := Tape(*tape.saved[-1:]))
    stored = workspace.store.read(workspace.record(step), "model.safetensors")
    assert serialise(step.module_to_store(resumed)) == stored
    assert again == history
    assert not later.saved
    assert all(len(state) < 4 * len(stored) + 100_000 for state in tape.saved)


def test_last_and_lora_change_and_store_only_their_part(out, tmp_path):
    states = {}
    for protocol in ("LP", "LP+(Last+randaug)", "LP+(LoRA+mixup)"):
        cli("export", out, protocol, "--to", tmp_path / protocol)
        states[protocol] = load_file(tmp_path / protocol / "model.safetensors")
    base, last, lora = states.values()
    last, lora = ({n for n in base if not each[n].equal(base[n])} for each in (last, lora))
    ends = ("layer4", "stages.3", "blocks.4", "blocks.5", "norm", "head", "fc")
    assert len(last) > 2
    assert all(name.startswith(ends) for name in last)
    assert ("layer4.0.bn1.running_mean" in last) == ("bn1.running_mean" in base)
    assert len(lora) > 2
    assert all(base[n].dim() > 1 or n.startswith(ends[-2:]) for n in lora)

    runs, workspace = runs_and_workspace(out, tmp_path / "scratch")
    whole, *parts = (
        workspace.record(runs[name].stages[place].step).files["model.safetensors"].size
        for name, place in (("FT+DFR", 0), ("LP+(Last+randaug)", 1), ("LoRA", 0))
    )
    assert parts[0] < 0.9 * whole
    assert parts[1] < 0.1 * whole


def test_the_frozen_blocks_have_no_backward_pass(out, tmp_path):
    runs, workspace = runs_and_workspace(out, tmp_path)
    encoder = runs["LP+(Last+randaug)"].model.fit(workspace, Tape())[0].encoder
    layers = encoder.layers(torch.zeros(2, 3, 32, 32))
    assert [each.requires_grad for each in (*layers[:4], layers[-1])] == [False] * 4 + [True]


def test_dfr_fits_on_validation_images_that_do_nothing_else(out, tmp_path):
    runs, workspace = runs_and_workspace(out, tmp_path)
    for protocol in ("LP+DFR", "FT+DFR"):
        model, score = runs[protocol].model, runs[protocol].evaluation
        sets = (
            model.halves.fit.images,
            score.calibration.images,
            runs["LP"].evaluation.sets[0].images,
        )
        fit, calibrated, validation = (set(workspace.array(each, "units")) for each in sets)
        assert score.thresholds.images is score.calibration.images
        assert not fit & calibrated
        assert fit | calibrated == validation
    search = table(out, "search").query("base == 'LP+DFR'")
    best = search.val_worst_group_accuracy.max()
    assert list(search.c) == [1, 10]
    assert search.val_worst_group_accuracy[search.chosen].item() == best


def test_the_details_add_up_to_the_metrics(out):
    results, details = table(out, "results").set_index("protocol"), table(out, "details")
    score = Output(str(out)).manifest["sweep"]["anomaly"]["score"]

    def by_run(metric, suite):
        rows = details[(details.metric == metric) & (details.suite == suite)]
        return rows.groupby("protocol", sort=False)

    for column, metrics in {
        "worst_group_accuracy": by_run("subgroup_accuracy", "id").value.min(),
        "anomaly_auroc": by_run(f"auroc_{score}", "anomaly").value.mean(),
        "anomaly_auroc_shifted": by_run(f"auroc_shifted_{score}", "anomaly").value.mean(),
        "ood_false_alarms": by_run(f"flagged_{score}", "ood").value.mean(),
        "prediction_depth": by_run("prediction_depth", "id").value.mean(),
    }.items():
        assert list(results[column]) == pytest.approx(list(metrics))
    assert set(by_run("subgroup_accuracy", "id").n.sum()) == {24}
    assert list(by_run("depth_share", "anomaly").value.sum()) == pytest.approx([1] * len(results))
    compared = set(by_run("auroc_knn", "anomaly").groups)
    assert compared == ({"LP", "LP+DFR"} if score == "energy" else set(PROTOCOLS))


@pytest.mark.parametrize("out", ["test_resnet"], indirect=True)
def test_the_report_shows_subgroups_anomaly_scores_and_depth(out):
    cli("report", out)
    assert "south" in (out / "report/cells.md").read_text()
    assert "**knn**" in (out / "report/anomaly-scores.md").read_text()
    assert (out / "report/depth.svg").exists()


@pytest.mark.parametrize(
    "protocol", ["LP+(Last+randaug)", "FT+DFR", "LP+LoRA+DFR", "WiSE(LP+LoRA)"]
)
def test_a_model_is_restored_from_the_steps_that_it_names(out, tmp_path, protocol):
    copy = shutil.copytree(out, tmp_path / "out")
    kept = tuple(step.key for step in runs_and_workspace(copy, tmp_path)[0][protocol].exported)
    for file in copy.glob("store/steps/*/*.safetensors"):
        if not file.parent.name.startswith(kept):
            file.unlink()
    cli("export", copy, protocol, "--to", tmp_path / "model")
    paths, stored = stored_test_predictions(copy, protocol)
    found = adaptsweep.load_model(tmp_path / "model").predict(paths)
    assert np.array_equal(found.confidence, expit(stored.scaled_log_odds.to_numpy(float)))


def fit_with_validation(out, scratch, protocol):
    runs, plain = runs_and_workspace(out, scratch)
    workspace = Workspace(plain.store, plain.scratch, plain.device, validates_epochs=True)
    step = runs[protocol].model
    return step, plain.record(step), *step.fit(workspace, None)


@pytest.mark.parametrize("protocol", TUNED)
def test_validating_each_epoch_changes_no_tensor(out, tmp_path, protocol):
    step, record, adapted, _ = fit_with_validation(out, tmp_path, protocol)
    stored = Output(str(out)).store.read(record, "model.safetensors")
    assert serialise(step.module_to_store(adapted)) == stored


def test_the_last_epochs_validation_loss_is_the_stored_one(data, tmp_path):
    """In float32, as bfloat16 rounds otherwise once the adapters are merged."""
    changes = {"precision": "fp32", "grid": {"protocols": TUNED}, "lora": BRIEF, "last": BRIEF}
    run_here(write_sweep(tmp_path / "s.yaml", data, **changes), out := tmp_path / "out")
    for protocol in TUNED:
        _, record, _, history = fit_with_validation(out, tmp_path, protocol)
        assert history[-1]["val_loss"] == pytest.approx(record.result["val_loss"], rel=1e-5)
