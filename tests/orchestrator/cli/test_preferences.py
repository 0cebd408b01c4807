"""A sweep's objectives, constraints and margins, and the options that take their place."""

import shutil
from dataclasses import asdict

import pandas as pd
import pytest

import adaptsweep
from evaluation.metrics.definitions import METRICS
from tests.support import cli, cli_json, refusal, run_here, table, write_classes, write_sweep

OWN = "objectives=[cka_id, mca]", "require=['cka_id<1']", "margins={mca: 0.05, cka_id: 0.002}"


@pytest.fixture(scope="module")
def ended(swept, tmp_path_factory):
    """(a copy of the shared output that was run again with preferences, what that printed)"""
    out = shutil.copytree(swept.out, tmp_path_factory.mktemp("preferences") / "out")
    return out, cli("run", swept.file, "--out", out, *(f"--set={each}" for each in OWN)).stdout


def test_new_preferences_run_no_step(swept, ended):
    assert table(ended[0], "steps").equals(table(swept.out, "steps"))


def test_the_run_pareto_and_python_all_use_the_sweeps_preferences(ended):
    out, printed = ended
    found = cli_json("pareto", out)
    assert (found["require"], found["margins"]) == (["cka_id < 1"], {"cka_id": 0.002, "mca": 0.05})
    assert found["recommendation"]["text"].startswith(" ".join(printed.split("Next:")[0].split()))
    assert all(METRICS[name].title in printed for name in ("cka_id", "mca"))
    assert found["recommendation"] == asdict(adaptsweep.load(out).recommend())
    assert list(table(out, "summary").query("pareto").protocol) == found["front"]


def test_the_reports_verdicts_are_those_of_pareto(ended):
    advice = cli_json("pareto", ended[0])["recommendation"]
    board = pd.read_csv(ended[0] / "report/leaderboard.csv")
    assert (board.protocol[0], board.verdict[0]) == (advice["protocol"], "recommended")
    for verdict in ("tied", "undecided", "worse"):
        assert list(board.protocol[board.verdict == verdict]) == advice[verdict]
    assert 1 + len(advice["tied"] + advice["undecided"] + advice["worse"]) == 7  # No probes.


def test_options_take_the_place_of_the_sweeps_preferences(ended, tmp_path):
    out = shutil.copytree(ended[0], tmp_path / "out")
    found = cli_json("pareto", out, "--margin", "mca=0.1", "--require", "")
    assert (found["require"], found["margins"]) == ([], {"cka_id": 0.002, "mca": 0.1})
    assert cli_json("pareto", out, "--objectives", "mca")["margins"] == {"mca": 0.05}
    assert adaptsweep.load(out).recommend(objectives="cka_id", require=[]).protocol == "LP"
    cli("report", out, "--objectives", "cka_id", "--require", "cka_id>=1")
    assert pd.read_csv(out / "report/leaderboard.csv").protocol[0] == "LP"


@pytest.mark.parametrize("margin", ["mca", "mca=2%"])
def test_a_malformed_margin_is_refused_with_an_example(swept, margin):
    assert "0.02" in refusal("pareto", swept.out, "--margin", margin)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("objectives=[id_acc]", 'objectives[0]: "id_acc" is not a metric. Did you mean'),
        ("objectives=[ood_accuracy]", "only a sweep with data.ood"),
        ("require=mca>0.5", "only a sweep with data.corruptions"),
        ("require=[id_accuracy]", "not a constraint"),
        ("margins={mac: 0.1}", 'margins.mac: "mac" is not a metric'),
        ("margins={mca: 2}", "margins.mca: a margin of 2 is all of the range"),
        ("search={seed: 3, seeds: [0, 1]}", "seed 3 is not among seeds"),
        ("search.seeds=0", "search.seeds: should be greater than 0"),
    ],
)
def test_a_bad_preference_or_search_is_refused_before_any_work(data, tmp_path, change, cause):
    file = write_sweep(tmp_path / "s.yaml", data)
    assert cause in refusal("run", file, "--out", tmp_path / "out", "--set", change)
    assert not (tmp_path / "out").exists()


def test_preferences_do_not_stop_a_sweep_without_results_from_ending(data, tmp_path):
    preferences = {"objectives": ["balanced_accuracy"], "require": ["id_accuracy>0.5"]}
    changes = {"grid": {"protocols": ["FT"]}, "ft": {"lr": 1e12}}
    file = write_sweep(tmp_path / "s.yaml", data, **changes, **preferences)
    run_here(file, tmp_path / "out", report=True)
    assert cli_json("pareto", tmp_path / "out")["recommendation"]["protocol"] is None


def test_a_neglected_rare_class_is_named_and_the_default_weights_mend_that(data, tmp_path):
    for split, counts in {"train": (100, 5), "test": (12, 6)}.items():
        for name, count in zip(("common-a", "rare-b"), counts, strict=True):
            write_classes(tmp_path / split, [name], count, seed=count)
    folders = {split: str(tmp_path / split) for split in ("train", "test")}
    changes = {"data": folders, "grid": {"protocols": ["LP"]}, "lp": {"lr": 0.01}}
    file, out = write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    run_here(file, out, ["lp.class_weights=none"], report=True)
    neglect = 'LP never predicts the right class for "rare-b"'
    *_, scarce, neglected = cli_json("pareto", out)["warnings"]
    assert neglect in neglected
    assert scarce.startswith("Too few")
    assert "common-a" not in scarce
    assert neglect in adaptsweep.load(out).recommend().text
    assert "the right class for &#34;rare-b" in (out / "report.html").read_text()
    assert table(out, "results").balanced_accuracy.item() == 0.5

    run_here(file, out)
    assert table(out, "results").balanced_accuracy.item() > 0.7
    assert cli_json("pareto", out)["warnings"][-1] == scarce
