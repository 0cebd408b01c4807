"""Several backbones in one sweep, raced and not, from the file to an exported model."""

import json
import math
import re
import shutil

import pandas as pd
import pytest
import timm
from safetensors.torch import load_file

import adaptsweep
from adaptation.training.loop import batches
from orchestrator.store.attempt import Paused
from orchestrator.worker.run_step import run_step
from tests.support import (
    cli,
    cli_json,
    cpu_workspace,
    planned,
    refusal,
    run_here,
    start_training,
    table,
    untimed,
    write_sweep,
)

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
    file = write_sweep(folder / "s.yaml", data, **SWEEP)
    run_here(file, folder / "out", RACE, report=True)
    return file, folder / "out"


def test_the_weak_backbone_is_skipped_after_its_probe(raced):
    weak = table(raced[1], "results").query("backbone == '<vit>'")
    assert set(weak.status) == {"skipped"}
    assert list(weak.partial) == [True, False, False, False]
    assert (weak.id_accuracy.count(), weak.mca.count()) == (1, 0)
    assert set(weak.reason) == {"its backbone's probe trailed resnet"}


def test_the_winner_of_a_race_has_run_every_seed(raced):
    results, advice = table(raced[1], "results"), adaptsweep.load(raced[1]).recommend()
    won = results[(results.backbone == advice.backbone) & (results.protocol == advice.protocol)]
    assert (advice.backbone, list(won.status)) == ("resnet", ["complete"] * 2)


def test_the_user_is_told_that_a_race_limits_the_results(raced):
    said = " ".join(cli("pareto", raced[1]).stdout.split())
    assert "only partly known" in said


def test_every_table_names_the_backbone_and_both_are_scored_on_the_same_images(raced):
    for name in ("results", "summary", "details", "contributions", "reliability"):
        assert set(table(raced[1], name).backbone) == {"<vit>", "resnet"}
    tested = table(raced[1], "contributions").query("metric == 'id_accuracy'")
    units = tested.groupby("backbone").unit
    assert len(set(map(frozenset, units.unique()))) == 1
    assert set(table(raced[1], "details").query("backbone == '<vit>'").dataset) == {"test", "shift"}


def test_costs_are_measured(raced):
    costs = table(raced[1], "results").groupby("backbone").first()
    model = timm.create_model("test_resnet", num_classes=3)
    assert costs.parameters["resnet"] == sum(tensor.numel() for tensor in model.parameters())
    assert (costs.latency_ms > 0).all()
    assert costs.latency_device.drop_duplicates().item() in (raced[1] / "report.html").read_text()


def test_costs_can_be_objectives(raced):
    options = "--objectives", "parameters,latency_ms", "--margin", "latency_ms=1e6"
    smallest = table(raced[1], "results").set_index("backbone").parameters.idxmin()
    assert cli_json("pareto", raced[1], *options)["recommendation"]["backbone"] == smallest


def test_sampled_corruptions_are_plotted(raced):
    assert (raced[1] / "report/corruptions.svg").exists()


def test_a_backbones_label_stays_text_in_the_report(raced):
    page = (raced[1] / "report.html").read_text()
    assert "LP on &lt;vit&gt;" in page
    assert "<vit>" not in page


def test_export_takes_the_recommendation_or_the_candidate_named(raced, tmp_path):
    def exported(name, *choice):
        cli("export", raced[1], *choice, "--to", tmp_path / name)
        config = json.loads((tmp_path / name / "config.json").read_bytes())
        return [config[key] for key in ("protocol", "backbone_label", "image_size", "seed")]

    assert exported("a") == [adaptsweep.load(raced[1]).recommend().protocol, "resnet", 32, 0]
    assert exported("b", "LP", "--backbone", "<vit>") == ["LP", "<vit>", 16, 0]


def test_export_refuses_an_ambiguous_or_unknown_backbone(raced, tmp_path):
    assert "--backbone" in refusal("export", raced[1], "LP", "--to", tmp_path)
    assert 'mean "resnet"?' in refusal("export", raced[1], "--backbone", "resnt", "--to", tmp_path)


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
    run_here(file, out)
    added = run_here(file, out, [BOTH])
    models = [getattr(step, "model", step) for step in added if step.kind != "sampled"]
    assert {model.network.weights.backbone.architecture for model in models} == {"test_vit"}
    whole, race = (untimed(each) for each in (out, raced[1]))
    assert set(whole.status) == {"complete"}
    pd.testing.assert_frame_equal(*(each[race.status == "complete"] for each in (whole, race)))
    assert run_here(file, out, RACE) == []


def test_a_sweep_without_results_is_reported_and_recommends_nothing(raced, tmp_path):
    planned(raced[0], out := tmp_path / "out", RACE)
    cli("report", out)
    assert cli_json("pareto", out)["recommendation"]["protocol"] is None


def test_the_first_probe_is_an_answer_that_can_be_reported_and_exported(raced, tmp_path):
    def probed(schedule):
        return any(key.startswith("preview") for key in schedule.records)

    run_here(raced[0], out := tmp_path / "out", RACE, report=True, until=probed)
    advice = cli_json("pareto", out)["recommendation"]
    assert (advice["protocol"], advice["backbone"]) == ("LP", "<vit>")
    cli("export", out, "--to", tmp_path / "model")


def test_a_backbone_without_batchnorm_gets_adamw_unless_rates_are_given(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["FT"]})

    def optimisers(*overrides):
        *_, schedule = planned(file, tmp_path / "out", overrides)
        return [run.model.training.optimizer for run in schedule.graph.runs]

    assert optimisers(BOTH, "ft={epochs: 1}") == ["adamw", "sgd"]
    assert optimisers(BOTH) == ["sgd", "sgd"]
    assert optimisers(f"backbone={VIT}", "ft={epochs: 1}") == ["adamw"]


def test_the_last_blocks_of_a_vit_get_lower_rates_unless_rates_are_given(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["Last"]})

    def highest_rates(*overrides):
        sweep = planned(file, tmp_path / "out", [BOTH, *overrides])[0].sweep
        return [max(sweep.method("Last", entry).lr) for entry in sweep.backbones]

    assert highest_rates() == [1e-4, 1e-3]
    assert highest_rates("last.lr=0.01") == [0.01, 0.01]


def test_every_backbone_that_cannot_be_had_is_named_before_any_work(raced, tmp_path):
    listed = f"backbone=[{RESNET}, resnet18.nothing, {{name: 'hf-hub:no/such', label: hubbed}}]"
    said = refusal("run", raced[0], "--out", tmp_path / "out", "--set", listed)
    assert re.findall(r'backbone "(.*?)":', said) == ["resnet18.nothing", "hubbed"]
    assert not (tmp_path / "out").exists()


def test_training_that_is_paused_after_every_batch_ends_as_unbroken_training_does(data, tmp_path):
    changes = {"precision": "fp32", "grid": {"protocols": ["FT"]}, "ft": {"epochs": 3}}
    file, records = write_sweep(tmp_path / "s.yaml", data, **changes), []
    for paused in (False, True):
        _, store, schedule = planned(file, tmp_path / f"out-{paused}")
        step = start_training(schedule)
        pauses = paused * (3 * len(batches(step.train.count, step.training.batch_size)) - 1)
        workspace = cpu_workspace(store, tmp_path / "x")
        for _ in range(pauses):
            with pytest.raises(Paused):
                run_step(step, workspace, "here", 60, pause_at=0)
        records.append(run_step(step, workspace, "here", 60, pause_at=0 if pauses else math.inf))
    assert records[0].files == records[1].files
    assert records[0].result == records[1].result
