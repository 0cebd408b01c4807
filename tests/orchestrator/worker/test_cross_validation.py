"""Sweeps with folds: which images train and score each model, and which model is exported."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.special import softmax

import adaptsweep
from adaptation.methods.ft import FineTune
from adaptation.methods.lp import LinearProbing, probe
from adaptation.training.loop import Examples
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from tests.support import (
    FOLDS,
    cli,
    cli_json,
    cpu_workspace,
    load_encoder,
    refusal,
    run_here,
    shared_folder,
    stored_runs,
    table,
    untimed,
    write_classes,
    write_sites,
    write_sweep,
)

WHOLE = {
    "data": FOLDS | {"ood": ["shift"], "anomalies": ["odd"], "corruptions": {}},
    "grid": {"include": ["LP+mixup", "WiSE(LP+FT)"], "seeds": [0, 1]},
    "lp": {"init": "zeros", "lr": [0.003, 0.03]},
    "ft": {"epochs": 1},
    "anomaly": {"score": "knn"},
    "adversarial": {"limit": 3, "steps": 1},
    "depth": {"neighbours": 3},
    "precision": "fp32",
    "objectives": ["id_accuracy"],
}
# Only a model with its own backbone meets this, so that such a one wins.
TUNED = ["require=[cka_id<1]"]


@pytest.fixture(scope="module")
def folded(data, tmp_path_factory):
    def fill(folder):
        run_here(write_sweep(folder / "s.yaml", data, **WHOLE), folder / "out", report=True)

    return shared_folder(tmp_path_factory, "folded", fill) / "out"


@pytest.fixture
def copy(folded, tmp_path):
    return shutil.copytree(folded, tmp_path / "out")


def features_of(data, paths):
    pixels = torch.from_numpy(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2)
    return load_encoder("test_resnet", data / "test_resnet.safetensors").frozen().extract(pixels)


def trained_head(features, labels, lr):
    head = torch.nn.Linear(features.shape[1], 3)
    torch.nn.init.zeros_(head.weight), torch.nn.init.zeros_(head.bias)
    numbers = torch.tensor(["abc".index(label) for label in labels])
    probe(head, Examples(features, numbers, 3), LinearProbing(epochs=10).at(lr), seed=0)
    return head.requires_grad_(False)


def predictions(out, protocol, seed=0):
    return table(out, "predictions").query("protocol == @protocol and seed == @seed")


def config_of(model):
    return json.loads((model / "config.json").read_bytes())


def test_the_stored_logits_are_those_of_a_probe_trained_on_the_other_folds(data, folded, tmp_path):
    images = table(folded, "splits").query("split == 'train'")
    features, lr = features_of(data, images.path), table(folded, "results").lp_lr[0]
    expected = torch.empty(60, 3)
    for fold in range(5):
        held = torch.tensor((images.fold == fold).to_numpy())
        head = trained_head(features[~held], images.label[images.fold != fold], lr)
        expected[held] = head(features[held])
    sweep = StoredSweep(Output(str(folded)))
    step = sweep.find_run("LP").evaluation.predictions[0]
    stored = cpu_workspace(sweep.store, tmp_path).array(step, "logits")
    assert stored == pytest.approx(expected.numpy(), abs=1e-3)


def test_the_exported_probe_is_trained_on_every_image(data, folded, tmp_path):
    cli("export", folded, "LP", "--to", model := tmp_path / "model")
    images = table(folded, "splits").query("split == 'train'")
    head = trained_head(
        features_of(data, images.path), images.label, table(folded, "results").lp_lr[0]
    )
    assert torch.allclose(
        load_file(model / "model.safetensors")["fc.weight"], head.weight, atol=1e-4
    )
    assert "refitted on all 60 images" in (model / "model-card.md").read_text()
    assert config_of(model)["refitted"]


def test_the_exports_temperature_is_that_of_the_out_of_fold_predictions(folded, tmp_path):
    cli("export", folded, "LP", "--to", model := tmp_path / "model")
    sweep = StoredSweep(Output(str(folded)))
    step = sweep.find_run("LP").evaluation.predictions[0]
    logits = cpu_workspace(sweep.store, tmp_path).array(step, "logits")
    confidence = softmax(logits / config_of(model)["temperature"], axis=1).max(axis=1)
    stored = predictions(folded, "LP").query("dataset == 'train'").confidence
    assert list(stored) == pytest.approx(confidence, abs=1e-5)


@pytest.mark.parametrize("protocol", ["FT", "LP+FT", "LP+mixup", "WiSE(LP+FT)"])
def test_any_other_run_is_scored_on_the_fold_of_its_seed_and_trained_on_the_rest(
    folded, protocol, tmp_path
):
    splits, run = table(folded, "splits"), stored_runs(folded)[protocol]
    scored = predictions(folded, protocol, seed=1).query("dataset == 'train'")
    assert list(scored.path) == list(splits.path[splits.fold == 1])
    workspace = cpu_workspace(Output(str(folded)).store, tmp_path)
    held = set(workspace.array(run.evaluation.sets[1].images, "units"))
    for stage in run.stages:
        trained = set(workspace.array(stage.step.train, "units"))
        assert (len(trained), trained & held) == (48, set())


def test_settings_are_chosen_on_another_fold_than_those_that_score(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, data=FOLDS, grid={"protocols": ["FT"]})
    steps = run_here(file, tmp_path / "out", ["ft.lr=[1e-3, 1e-2]", "refit=false"])
    assert [step.validation.fold for step in steps if isinstance(step, FineTune)] == [4, 4, 0]
    assert list(table(tmp_path / "out", "results").fold) == [0]


def test_a_runs_offset_is_how_much_harder_the_probe_finds_its_fold(folded):
    own = (
        predictions(folded, "LP")
        .query("dataset == 'train'")
        .merge(table(folded, "splits"), on="path")
    )
    right = own.label_x == own.prediction
    results = table(folded, "results").query("protocol == 'FT'")
    expected = right.mean() - right.groupby(own.fold).mean()[:2]
    assert list(results.id_accuracy_offset) == pytest.approx(list(expected))
    counted = (results.id_accuracy + results.id_accuracy_offset).clip(0, 1).mean()
    assert table(folded, "summary").query("protocol == 'FT'").id_accuracy_mean.item() == counted


def test_the_noise_of_a_lead_over_the_probe_is_that_of_the_folds_images_alone(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, data=FOLDS, grid={"protocols": ["LP", "FT"]})
    run_here(file, out := tmp_path / "out")
    moves = table(out, "contributions").query("metric == 'id_accuracy'")
    leads = moves.pivot_table("contribution", "unit", "protocol").eval("FT - LP")
    tuned = predictions(out, "FT").query("dataset == 'train'").set_index("path")
    probed = predictions(out, "LP").set_index("path").loc[tuned.index]
    paired = (tuned.label == tuned.prediction) * 1.0 - (probed.label == probed.prediction)
    assert paired.var() > 0
    assert (leads**2).sum() == pytest.approx(paired.var(ddof=0) / len(paired))


def test_a_named_test_set_is_reported(folded):
    own = predictions(folded, "LP").query("dataset == 'test'")
    assert len(own) == 24
    assert table(folded, "results").test_accuracy[0] == (own.label == own.prediction).mean()
    assert "test accuracy" in (folded / "report.html").read_text()


def test_a_named_test_set_has_no_part_in_the_choice(own_data, tmp_path):
    keys = FOLDS | {"group_copies": False}
    file = write_sweep(tmp_path / "s.yaml", own_data, data=keys, lp={"lr": [1e-4, 0.03]})
    run_here(file, out := tmp_path / "out")
    before = cli_json("pareto", out)["recommendation"]
    shutil.rmtree(own_data / "test")
    write_classes(own_data / "test", "abc", 5, seed=9)
    assert {step.kind for step in run_here(file, out)} == {"features", "evaluate"}
    assert cli_json("pareto", out)["recommendation"]["estimate"] == before["estimate"]
    assert "only reported" in refusal("pareto", out, "--objectives", "test_accuracy")


def test_the_estimate_is_the_same_in_the_summary_the_report_the_card_and_the_config(
    folded, tmp_path
):
    cli("export", folded, "--to", model := tmp_path / "model")
    estimate = cli_json("pareto", folded)["recommendation"]["estimate"]
    assert config_of(model)["estimate"] == estimate
    assert (estimate["metric"], estimate["baseline"]) == ("id_accuracy", 1 / 3)
    words = "{value:.3f} ({low:.3f} to {high:.3f})".format(**estimate)
    assert words in " ".join(cli("pareto", folded).stdout.split())[:120]
    assert words in (model / "model-card.md").read_text()[:120]
    assert words in (folded / "report.html").read_text().partition("<table>")[0]


def test_a_fine_tuned_winner_alone_is_refitted(folded, copy, tmp_path):
    (refit,) = (s for s in run_here(folded.with_name("s.yaml"), copy, TUNED) if s.backpropagates)
    assert refit.train.count == 60
    cli("export", copy, "--to", model := tmp_path / "model")
    assert "refitted on all 60 images" in (model / "model-card.md").read_text()
    assert len(load_file(model / "distances.safetensors")["neighbours"]) == 60


def test_without_its_refit_the_scored_model_is_exported_and_the_card_says_so(
    data, folded, tmp_path
):
    cli("export", folded, "FT", "--to", model := tmp_path / "model")
    card = (model / "model-card.md").read_text()
    assert "trained on 48 images. It was not refitted on all 60" in card
    scored = predictions(folded, "FT")
    assert list(adaptsweep.load_model(model).predict(scored.path).label) == list(scored.prediction)


def test_a_refit_that_went_wrong_is_not_exported(copy, tmp_path):
    sweep = StoredSweep(Output(str(copy)))
    record = sweep.records[sweep.find_run("LP").refit.key]
    sweep.store.put(record.model_copy(update={"result": record.result | {"val_accuracy": 0.1}}))
    cli("export", copy, "LP", "--to", model := tmp_path / "model")
    assert not config_of(model)["refitted"]
    assert len(load_file(model / "distances.safetensors")["neighbours"]) == 48


def test_one_split_is_refitted_only_on_request_and_never_on_its_test_images(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, data={"test": 0.2}, grid={"protocols": ["LP"]})
    for name, overrides, words in (("a", [], "trained on 39"), ("b", ["refit=true"], "all 48")):
        run_here(file, tmp_path / "out", overrides)
        cli("export", tmp_path / "out", "--to", tmp_path / name)
        assert words in (tmp_path / name / "model-card.md").read_text()


def test_cleaning_keeps_the_refit_and_leaves_nothing_to_run(folded, copy, tmp_path):
    run_here(file := folded.with_name("s.yaml"), copy, TUNED)
    cli("clean", copy, "--keep", "recommended")
    cli("export", copy, "--to", model := tmp_path / "model")
    assert config_of(model)["refitted"]
    assert run_here(file, copy, TUNED) == []


def test_a_sweep_that_is_stopped_after_every_few_steps_ends_with_the_same_tables(data, tmp_path):
    grid = {"protocols": ["LP", "FT", "LP+FT"], "seeds": [0, 1]}
    file = write_sweep(tmp_path / "s.yaml", data, data=FOLDS, grid=grid, ft={"epochs": 1})
    run_here(file, tmp_path / "unbroken", TUNED)
    for count in range(12, 40, 4):
        run_here(file, tmp_path / "out", TUNED, until=lambda now, n=count: len(now.records) >= n)
    run_here(file, tmp_path / "out", TUNED)
    for name in ("results", "details", "contributions", "predictions", "history", "splits"):
        pd.testing.assert_frame_equal(
            *(untimed(tmp_path / out, name) for out in ("unbroken", "out"))
        )


@pytest.mark.parametrize("protocol", ["LP", "FT"])
def test_mistakes_checks_the_labels_of_all_folds(copy, protocol):
    cli("mistakes", copy, protocol)
    assert "of 60 images" in (copy / "mistakes.html").read_text().partition('id="suspects"')[2]


@pytest.mark.parametrize("corruptions", [{"limit": 1}, {"samples": 75}], ids=str)
def test_stated_corruptions_reach_every_fold(data, tmp_path, corruptions):
    changes = {"data": FOLDS | {"corruptions": corruptions}, "ft": {"epochs": 1}}
    grid = {"protocols": ["LP", "LP+FT"], "seeds": [4]}
    run_here(write_sweep(tmp_path / "s.yaml", data, grid=grid, **changes), out := tmp_path / "out")
    assert table(out, "results").mca.notna().all()


def test_subgroups_follow_their_images_into_a_fold(data, tmp_path):
    sites = {"train": write_sites(tmp_path / "sites.csv", data / "train")}
    file = write_sweep(tmp_path / "s.yaml", data, data=FOLDS | sites, grid={"protocols": ["FT"]})
    run_here(file, out := tmp_path / "out")
    cells = table(out, "details").query("metric == 'subgroup_accuracy'")
    expected = table(out, "splits").query("fold == 0").value_counts(["label", "subgroup"])
    assert cells.set_index(["class_name", "subgroup"]).n.to_dict() == expected.to_dict()


def test_dfr_gets_one_split_unless_folds_are_stated(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, data=FOLDS, grid={"protocols": ["LP+DFR"]})
    assert "validation" in cli_json("check", file, "--out", tmp_path / "out")["sets"]
    assert "cannot go with data.folds" in refusal("check", file, "--set", "data.folds=5")


def test_folds_and_a_validation_set_together_are_refused(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, data={"folds": 5})
    assert "Give one or the other" in refusal("check", file)
