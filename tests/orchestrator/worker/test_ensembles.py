"""Ensembles of probes, from the sweep's tables to an exported model."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy.special import softmax

import adaptsweep
from adaptation.errors import InputError
from orchestrator.spec.reader import read_sweep
from tests.support import FOLDS, cli, cli_json, frame_of, run_here, shared_folder, table, tiny_sweep

BOTH = "resnet+convnext"


def sweep_on(data, *names, **changes):
    sets = FOLDS | {"ood": ["shift"], "anomalies": ["odd"], "corruptions": {"samples": 75}}
    sweep = tiny_sweep(data, data=sets, grid={"protocols": ["LP"]}, precision="fp32", **changes)
    entries = [{"name": f"test_{n}", "weights": f"test_{n}.safetensors", "label": n} for n in names]
    return sweep | {"backbone": entries, "lp": {}}


@pytest.fixture(scope="module")
def out(data, tmp_path_factory):
    def fill(folder):
        sweep = sweep_on(data, "resnet", "convnext", anomaly={"score": "knn"})
        run_here(sweep, folder / "out", report=True)
        cli("export", folder / "out", "--backbone", BOTH, "--to", folder / "model")

    return shared_folder(tmp_path_factory, "ensembles", fill) / "out"


def timm_logits(folder, paths):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = (torch.from_numpy(np.stack([Image.open(path) for path in paths])) / 255 - mean) / std
    return model(pixels.permute(0, 3, 1, 2)).detach().numpy()


def test_every_two_or_three_backbones_are_a_candidate(data, tmp_path):
    run_here(sweep_on(data, "resnet", "convnext", "vit"), tmp_path / "out")
    results = table(tmp_path / "out", "results")
    joined = {BOTH, "resnet+vit", "convnext+vit", "resnet+convnext+vit"}
    assert set(results.backbone) == {"resnet", "convnext", "vit", *joined}
    assert results[["id_accuracy", "mca", "anomaly_auroc"]].notna().all(axis=None)


def test_they_can_be_turned_off(data, tmp_path):
    run_here(sweep_on(data, "resnet", "convnext", ensembles=False), tmp_path / "out")
    assert set(table(tmp_path / "out", "results").backbone) == {"resnet", "convnext"}


def test_its_costs_are_those_of_all_its_members(out):
    costs = table(out, "results").set_index("backbone")
    assert costs.latency_ms[BOTH] == pytest.approx(costs.latency_ms.drop(BOTH).sum())
    members = (timm.create_model(f"local-dir:{each}") for each in out.parent.glob("model/member-*"))
    tensors = (tensor for member in members for tensor in member.parameters())
    assert costs.parameters[BOTH] == sum(map(torch.numel, tensors)) - 3  # They share their biases.


def test_a_limit_on_size_rules_it_out(out):
    limit = table(out, "results").set_index("backbone").parameters[BOTH]
    choices = (cli_json("pareto", out, "--require", f"parameters{s}{limit}") for s in ("<", ">="))
    assert [each["recommendation"]["backbone"] == BOTH for each in choices] == [False, True]


def test_it_predicts_the_mean_of_its_members_logits(data, out, tmp_path):
    paths, logits = list(frame_of(data / "test").path), []
    for name in ("resnet", "convnext"):
        cli("export", out, "--backbone", name, "--to", tmp_path / name)
        logits.append(timm_logits(tmp_path / name, paths))
    temperature = json.loads((out.parent / "model/config.json").read_bytes())["temperature"]
    expected = softmax(np.mean(logits, axis=0) / temperature, axis=1).max(axis=1)
    found = adaptsweep.load_model(out.parent / "model").predict(paths)
    assert list(found.confidence) == pytest.approx(expected, abs=1e-3)


def test_plain_timm_opens_each_member_and_their_sum_is_the_ensemble(data, out):
    paths, model = list(frame_of(data / "test").path), out.parent / "model"
    total = sum(timm_logits(model / f"member-{number}", paths) for number in (1, 2))
    labels = adaptsweep.load_model(model).predict(paths).label
    assert list(np.array(list("abc"))[total.argmax(axis=1)]) == list(labels)
    assert "an ensemble of" in (model / "model-card.md").read_text()


@pytest.mark.slow
def test_it_goes_to_onnx_with_its_anomaly_score(data, out, tmp_path):
    import onnxruntime

    cli("export", out, "--backbone", BOTH, "--to", tmp_path / "model", "--onnx")
    paths = [*frame_of(data / "test").path, *frame_of(data / "odd").path]
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    chances, scores = session.run(None, {"images": np.stack([Image.open(p) for p in paths])})
    expected = adaptsweep.load_model(tmp_path / "model").predict(paths)
    assert chances.max(axis=1) == pytest.approx(expected.confidence, abs=1e-3)
    threshold = float(session.get_modelmeta().custom_metadata_map["flag_above"])
    assert list(scores > threshold) == list(expected.anomaly)


def test_after_clean_it_still_exports_and_shows_its_mistakes(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "out")
    cli("clean", copy)
    cli("export", copy, "--backbone", BOTH, "--to", tmp_path / "model")
    cli("mistakes", copy, "--backbone", BOTH)
    assert BOTH in (copy / "mistakes.html").read_text()


def test_the_cheapest_backbone_answers_first_wherever_it_is_listed(data, tmp_path):
    orders = [
        [step.network.weights.key for step in done if step.kind == "crossval"][:2]
        for n, names in enumerate([("vit", "convnext"), ("convnext", "vit")])
        for done in [run_here(sweep_on(data, *names), tmp_path / str(n))]
    ]
    assert orders[0] == orders[1]


@pytest.mark.parametrize("race", [False, True])
def test_a_backbone_that_is_only_probed_joins_ensembles_and_is_not_fine_tuned(race, data, tmp_path):
    sweep = sweep_on(data, "resnet", "convnext", race=race)
    sweep["backbone"][1]["probe_only"], sweep["grid"]["protocols"] = True, ["LP", "LP+FT"]
    run_here(sweep, tmp_path / "out")
    found = table(tmp_path / "out", "results").groupby("backbone").protocol.agg(set)
    assert found.to_dict() == {"resnet": {"LP", "LP+FT"}, "convnext": {"LP"}, BOTH: {"LP"}}


def test_a_backbone_that_is_only_probed_needs_the_probe_in_the_grid(data):
    sweep = sweep_on(data, "resnet", "convnext")
    sweep["backbone"][1]["probe_only"], sweep["grid"]["protocols"] = True, ["FT"]
    with pytest.raises(InputError, match='"convnext" is probe_only, but'):
        read_sweep(sweep)
