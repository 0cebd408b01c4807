"""Several backbones in one sweep, raced and not, from the file to an exported model."""

import json
import shutil

import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import load_file

import adaptsweep
from orchestrator.results.manifest import manifest
from orchestrator.results.stored_plan import Plan, write_plan
from orchestrator.results.tables import Tables
from orchestrator.store.attempt import Paused
from orchestrator.store.store import FORMAT
from orchestrator.worker.perform import perform
from orchestrator.worker.workspace import Workspace
from tests.support import TIMED, cli, planned, run_here, start_training, table, write_sweep

RESNET = "{name: test_resnet, weights: test_resnet.safetensors, label: resnet}"
VIT = "{name: test_vit, weights: test_vit.safetensors, label: <vit>, image_size: 16, "
VIT += "lp: {lr: 1e-6}}"
BOTH = f"backbone=[{VIT}, {RESNET}]"
RACE = BOTH, "race={backbones: 1}"
SWEEP = {
    "data": {"ood": ["shift"], "corruptions": {"samples": 75}},
    "grid": {"protocols": ["LP", "LP+FT"], "seeds": [0, 1]},
    "objectives": ["id_accuracy", "mca"],
}


@pytest.fixture(scope="module")
def raced(data, tmp_path_factory):
    """(sweep file, output) of a race in which the ViT's probe learns nothing."""
    folder = tmp_path_factory.mktemp("raced")
    run_here(file := write_sweep(folder / "s.yaml", data, **SWEEP), folder / "out", RACE)
    return file, folder / "out"


def test_the_weak_backbone_is_skipped_after_its_probe_and_the_text_says_so(raced):
    results = table(raced[1], "results")
    weak = results.query("backbone == '<vit>'")
    assert set(weak.status) == {"skipped"} and list(weak.partial) == [True, False, False, False]
    assert weak.id_accuracy.count() == 1 and weak.mca.count() == 0
    assert set(weak.reason) == {"its backbone's probe trailed resnet"}
    advice = adaptsweep.load(raced[1]).recommend()
    assert advice.backbone == "resnet" and "the front is only partly known" in advice.text
    won = results[(results.backbone == "resnet") & (results.protocol == advice.protocol)]
    assert set(won.status) == {"complete"}
    assert "do not allow for what it dropped" in " ".join(cli("pareto", raced[1]).stdout.split())


def test_every_table_names_the_backbone_and_both_are_scored_on_the_same_images(raced):
    for name in ("results", "summary", "details", "contributions", "reliability"):
        assert set(table(raced[1], name).backbone) == {"<vit>", "resnet"}
    units = (
        table(raced[1], "contributions").query("metric == 'id_accuracy'").groupby("backbone").unit
    )
    assert len(set(map(frozenset, units.unique()))) == 1
    assert set(table(raced[1], "details").query("backbone == '<vit>'").dataset) == {"test", "shift"}


def test_costs_are_measured_and_can_be_aims(raced):
    costs = table(raced[1], "results").groupby("backbone").first()
    model = timm.create_model("test_resnet", num_classes=3)
    assert costs.parameters["resnet"] == sum(tensor.numel() for tensor in model.parameters())
    assert (costs.latency_ms > 0).all() and costs.latency_device.nunique() == 1
    shown = cli(
        "pareto", raced[1], "--objectives", "parameters,latency_ms", "--margin", "latency_ms=1e6"
    )
    assert f" on {costs.parameters.idxmin()}: of 3 entrants" in shown.stdout
    page = (raced[1] / "report.html").read_text()
    assert "Quality against latency" in page and costs.latency_device.iloc[0] in page
    assert "LP on &lt;vit&gt;" in page and "<vit>" not in page


def test_export_takes_the_recommendation_or_the_entrant_named(raced, tmp_path):
    out, advice = raced[1], adaptsweep.load(raced[1]).recommend()
    assert (
        f"{advice.protocol} on resnet, seed 0" in cli("export", out, "--to", tmp_path / "a").stdout
    )
    assert "Choose one with --backbone" in cli("export", out, "LP", "--to", tmp_path / "b").stderr
    assert (
        'mean "resnet"?' in cli("export", out, "--backbone", "resnt", "--to", tmp_path / "b").stderr
    )
    assert cli("export", out, "LP", "--backbone", "<vit>", "--to", tmp_path / "b").exit_code == 0
    card = json.loads((tmp_path / "b/config.json").read_bytes())
    assert (card["backbone_label"], card["image_size"]) == ("<vit>", 16)


@pytest.mark.parametrize("label", ["resnet", "<vit>"])
def test_an_exported_model_can_be_a_backbone(raced, tmp_path, label):
    adaptsweep.load(raced[1]).export("LP", tmp_path / "model", backbone=label)
    file = shutil.copy(raced[0], tmp_path / "next.yaml")
    ingest, store, schedule = planned(file, tmp_path / "out", ["backbone=local-dir:model"])
    folder = schedule.records[ingest.inputs[0].weights.key].folder
    stored = load_file(store.location.folder / "store/steps" / folder / "backbone.safetensors")
    exported = load_file(tmp_path / "model/model.safetensors")
    assert all(tensor.equal(exported[key]) for key, tensor in stored.items() if key != "pos_embed")
    assert schedule.graph.runs[0].backbone == "local-dir:model"


def test_adding_a_backbone_runs_only_its_own_steps_and_ends_as_a_sweep_of_both(raced, tmp_path):
    file, out = raced[0], tmp_path / "out"
    run_here(file, out, publish=False)
    added = run_here(file, out, [BOTH])
    models = [getattr(step, "model", step) for step in added if step.kind != "sampled"]
    assert {model.network.weights.backbone.architecture for model in models} == {"test_vit"}
    whole, race = (table(each, "results").drop(columns=TIMED) for each in (out, raced[1]))
    assert set(whole.status) == {"complete"}
    pd.testing.assert_frame_equal(*(each[race.status == "complete"] for each in (whole, race)))
    assert run_here(file, out, RACE, publish=False) == []


def test_the_first_probe_is_an_answer_that_can_be_reported_and_exported(raced, tmp_path):
    _, store, schedule = planned(raced[0], out := tmp_path / "out", RACE)
    space = Workspace(store, tmp_path / "scratch", torch.device("cpu"))
    publish(raced[0], out, schedule)
    assert "No entrant has complete results" in cli("pareto", out).stdout
    assert cli("report", out).exit_code == 0
    while not any(key.startswith("preview") for key in schedule.records):
        schedule.finish(perform(schedule.start(), space, "here", 60))
    publish(raced[0], out, schedule)
    assert "Use LP on <vit>" in cli("pareto", out).stdout and cli("report", out).exit_code == 0
    assert cli("export", out, "--to", tmp_path / "model").exit_code == 0


def publish(file, out, schedule):
    """As a driver does in mid-run."""
    ingest, store, _ = planned(file, out, RACE)
    plan = Plan(ingest.sweep, ingest.inputs)
    write_plan(store, plan)
    store.location.write("sweep.json", manifest(plan, schedule, [], FORMAT))
    Tables(plan, schedule, store).write()


def test_a_listed_backbone_without_batchnorm_gets_adamw_unless_rates_are_given(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["FT"]})

    def optimisers(*overrides):
        *_, schedule = planned(file, tmp_path / "out", overrides)
        return [run.model.training.optimizer for run in schedule.graph.runs]

    assert optimisers(BOTH, "ft={epochs: 1}") == ["adamw", "sgd"]
    assert optimisers(BOTH) == ["sgd", "sgd"]
    assert optimisers(f"backbone={VIT}", "ft={epochs: 1}") == ["sgd"]


def test_every_backbone_that_cannot_be_had_is_named_before_any_work(raced, tmp_path):
    listed = f"backbone=[{RESNET}, resnet18.nothing, {{name: 'hf-hub:no/such', label: hubbed}}]"
    refused = cli("run", raced[0], "--out", tmp_path / "out", "--set", listed)
    assert refused.exit_code == 2 and not (tmp_path / "out").exists()
    assert 'backbone "resnet18.nothing"' in refused.stderr and 'backbone "hubbed"' in refused.stderr
    assert "remove it from the list" in refused.stderr


def test_training_that_is_paused_at_every_epoch_ends_as_unbroken_training_does(data, tmp_path):
    changes = {"precision": "fp32", "grid": {"protocols": ["FT"]}, "ft": {"epochs": 3}}
    file, records = write_sweep(tmp_path / "s.yaml", data, **changes), []
    for pauses in (0, 2):
        _, store, schedule = planned(file, tmp_path / f"out-{pauses}")
        step, space = (
            start_training(schedule),
            Workspace(store, tmp_path / "x", torch.device("cpu")),
        )
        for _ in range(pauses):
            with pytest.raises(Paused):
                perform(step, space, "here", 60, pause_at=0)
        records.append(perform(step, space, "here", 60, pause_at=0 if pauses else float("inf")))
    assert records[0].files == records[1].files and records[0].result == records[1].result
