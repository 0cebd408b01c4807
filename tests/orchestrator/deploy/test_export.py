import io
import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import expit

from adaptation import InputError, load_model
from adaptation.models.backbones import BackboneSource
from adaptation.models.checkpoints import stated_licence
from evaluation import aggregate
from evaluation.metrics.definitions import METRICS
from tests.support import (
    cli,
    planned,
    refusal,
    run_here,
    stored_test_predictions,
    table,
    write_sweep,
)


@pytest.fixture
def exported(swept, tmp_path):
    cli("export", swept.out, "lp + ft", "--to", tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("protocol", ["LP+mixup", "FT", "WiSE(LP+FT)"])
def test_an_exported_model_reproduces_its_runs_test_predictions(swept, tmp_path, protocol):
    cli("export", swept.out, protocol, "--to", tmp_path)
    paths, stored = stored_test_predictions(swept.out, protocol)
    model = load_model(tmp_path)
    found = model.predict(paths)
    assert list(found.label) == [model.classes[index] for index in stored.prediction]
    assert np.array_equal(found.confidence, expit(stored.scaled_log_odds.to_numpy(float)))
    assert model.metrics["id_accuracy"] == np.mean(stored.label == stored.prediction)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_plain_timm_loads_it_and_agrees(data, tmp_path, backbone):
    changes = {"precision": "fp32", "image_size": 48, "grid": {"protocols": ["FT"]}}
    run_here(write_sweep(tmp_path / "s.yaml", data, backbone, **changes), tmp_path / "out")
    cli("export", tmp_path / "out", "FT", "--to", tmp_path / "model")
    paths, stored = stored_test_predictions(tmp_path / "out", "FT")
    model = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        chances = model(torch.stack([transform(Image.open(path)) for path in paths])).softmax(1)
    assert chances.amax(1).numpy() == pytest.approx(expit(stored.log_odds.to_numpy()), abs=0.02)


def test_predict_writes_csv_and_flags_few_validation_images(swept, exported, data):
    validation = table(swept.out, "splits").query("split == 'validation'").path
    found = pd.read_csv(io.StringIO(cli("predict", exported, *validation, data / "odd").stdout))
    assert list(found) == ["path", "label", "confidence", "anomaly"]
    assert len(found) == 9 + 10
    assert found.anomaly[:9].mean() <= 0.05
    assert found.confidence.between(1 / 3, 1).all()


def test_one_image_in_any_form_is_one_row_and_a_stack_is_a_row_each(exported, data):
    model, path = load_model(exported), data / "test/a/0.png"
    image, expected = Image.open(path), model.predict([path]).drop(columns="path")
    pixels = np.asarray(image)
    for one in (path, str(path), image, pixels, pixels[None], np.array([str(path)])):
        assert model.predict(one)[expected.columns].equals(expected)
    grey = np.asarray(image.convert("L"))
    assert model.predict(grey).equals(model.predict(grey[..., None]))
    counts = [len(model.predict(a)) for a in (grey, np.stack([pixels] * 3), np.stack([grey] * 5))]
    assert counts == [1, 3, 5]
    with pytest.raises(InputError, match="channels first"):
        model.predict(pixels.transpose(2, 0, 1))
    with pytest.raises(InputError, match="Give uint8 values"):
        model.predict(pixels / 255)


def test_export_needs_nothing_but_the_store(out, exported, tmp_path):
    for file in [*out.glob("*.parquet"), out / "sweep.json"]:
        file.unlink()
    cli("export", out, "LP+FT", "--to", tmp_path / "again")
    for name in ("config.json", "model.safetensors", "model-card.md"):
        assert (tmp_path / "again" / name).read_bytes() == (exported / name).read_bytes()


def test_a_run_can_be_exported_as_soon_as_it_is_done_in_a_first_sweep(data, tmp_path):
    def probed(schedule):
        return schedule.run_status(schedule.graph.runs[0]) == "complete"

    file, out = write_sweep(tmp_path / "s.yaml", data, lp={"lr": [0.01, 0.1]}), tmp_path / "out"
    planned(file, out)
    assert "seed 0 is pending" in refusal("export", out, "LP", "--to", tmp_path / "model")
    run_here(file, out, until=probed)
    cli("export", out, "LP", "--to", tmp_path / "model")
    assert len(load_model(tmp_path / "model").predict(data / "test/a/0.png")) == 1


def test_bad_arguments_are_refused_with_their_cause(swept, exported, tmp_path):
    assert "already holds a model" in refusal("export", swept.out, "LP", "--to", exported)
    assert "no LP+cutout" in refusal("export", swept.out, "LP+cutout", "--to", tmp_path)
    assert "seed 0 is complete" in refusal("export", swept.out, "LP", "--to", tmp_path, "--seed", 3)
    assert "not a JPEG" in refusal("predict", exported, swept.file)
    assert "not a whole exported model" in refusal("predict", swept.out, swept.file)


def test_a_model_of_a_later_format_is_refused(exported):
    config = json.loads((exported / "config.json").read_text())
    (exported / "config.json").write_text(json.dumps(config | {"format_version": 4}))
    with pytest.raises(InputError, match="model format 4"):
        load_model(exported)


@pytest.mark.parametrize("fit", ["pad", "squash"])
def test_the_exported_model_fits_a_long_image_as_its_training_did(fit, own_data, tmp_path):
    for path in own_data.glob("t*/*/*.png"):
        Image.open(path).resize((64, 24)).save(path)
    changes = {"data": {"fit": fit}, "grid": {"protocols": ["LP"]}}
    run_here(write_sweep(tmp_path / "s.yaml", own_data, **changes), out := tmp_path / "out")
    cli("export", out, "LP", "--to", tmp_path / "model")
    held = table(out, "splits").query("split == 'test'")
    found = load_model(tmp_path / "model").predict(held.path)
    bins = table(out, "reliability").query("suite == 'id' and scaled")
    assert found.confidence.mean() == pytest.approx(np.average(bins.confidence, weights=bins.n))
    config = json.loads((tmp_path / "model/config.json").read_bytes())
    assert (config["fit"], config["format_version"], config["stored_size"]) == (fit, 3, 32)


def test_the_card_states_the_classes_and_the_metrics_with_their_intervals(swept, exported):
    card, results = (exported / "model-card.md").read_text(), table(swept.out, "results")
    contributions = table(swept.out, "contributions")
    rows = aggregate(results[results.protocol == "LP+FT"], contributions).set_index("metric")
    for metric in ("mca", "anomaly_auroc", "adversarial_accuracy"):
        mean, low, high = rows.loc[metric, ["mean", "low", "high"]]
        assert f"| {METRICS[metric].title} | {mean:.3f} ({low:.3f} to {high:.3f}) |" in card
    mean, low, high = rows.loc["id_accuracy", ["mean", "low", "high"]]
    assert f"expect an accuracy of {mean:.3f} ({low:.3f} to {high:.3f})" in card
    assert "| 2 | c |" in card
    assert "to 32 px" in card
    assert "timm states no licence" in card
    assert str(swept.out.parent) not in card


def test_only_timms_own_weights_have_timms_licence():
    own = BackboneSource(name="convnextv2_atto.fcmae")
    assert stated_licence(own) == timm.get_pretrained_cfg(own.name).license == "cc-by-nc-4.0"
    assert stated_licence(own.model_copy(update={"weights": "mine.pt"})) is None


@pytest.mark.parametrize(
    "family", ["efficientvit_m0", pytest.param("volo_d1_224", marks=pytest.mark.slow)]
)
def test_a_family_whose_classifier_is_more_than_a_linear_layer_is_exported(data, tmp_path, family):
    """The first has a BatchNorm there. The second takes our weights, and gives other logits."""
    save_file(timm.create_model(family).state_dict(), tmp_path / f"{family}.safetensors")
    changes = {"image_size": 224, "grid": {"protocols": ["LP"]}}
    run_here(write_sweep(tmp_path / "s.yaml", data, family, **changes), tmp_path / "out")
    assert "head.safetensors" in cli("export", tmp_path / "out", "--to", tmp_path / "model").stdout
    stored = table(tmp_path / "out", "predictions")
    found = load_model(tmp_path / "model").predict(stored.path)
    assert found.label.equals(stored.prediction)
    assert found.confidence.equals(stored.confidence)
    plain = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    head = load_file(tmp_path / "model/head.safetensors")
    assert plain(torch.zeros(1, 3, 224, 224)).shape[1] == head["weight"].shape[1]
