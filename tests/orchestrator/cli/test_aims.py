"""The aims that a sweep keeps, and the options that take their place."""

import json

import pandas as pd
import pytest

import adaptsweep
from tests.support import cli, run_here, table, write_classes, write_sweep

AIMS = "objectives=[cka_id, mca]", "require=['cka_id<1']", "margins={mca: 0.05, cka_id: 0.002}"


def pareto(out, *options):
    return json.loads(cli("pareto", out, "--json", *options).stdout)


def test_the_run_pareto_the_report_and_python_all_use_the_sweeps_aims(swept, out):
    ended = cli("run", swept[0], "--out", out, *(f"--set={aim}" for aim in AIMS))
    found = pareto(out)
    advice = found["recommendation"]
    assert (found["require"], found["margins"]) == (["cka_id < 1"], {"cka_id": 0.002, "mca": 0.05})
    assert (
        "of 7 protocols with cka_id < 1" in advice["text"] and advice["backbone"] == "test_resnet"
    )
    assert advice["text"] in " ".join(ended.stdout.split())
    assert advice["text"] == adaptsweep.load(out).recommend().text
    assert f"Use {advice['protocol']}: of 7" in (out / "report.html").read_text()
    assert list(table(out, "summary").query("pareto").protocol) == found["front"]

    board = pd.read_csv(out / "report/leaderboard.csv")
    assert (board.protocol[0], board.verdict[0]) == (advice["protocol"], "recommended")
    for verdict in ("tied", "undecided", "worse"):
        assert list(board.protocol[board.verdict == verdict]) == advice[verdict]


def test_options_take_the_place_of_the_sweeps_aims(swept, out):
    assert run_here(swept[0], out, AIMS) == []
    found = pareto(out, "--margin", "mca=0.1", "--require", "")
    assert (found["require"], found["margins"]) == ([], {"cka_id": 0.002, "mca": 0.1})
    assert pareto(out, "--objectives", "mca")["margins"] == {"mca": 0.05}
    assert adaptsweep.load(out).recommend(objectives="cka_id", require=[]).protocol == "LP"
    cli("report", out, "--objectives", "cka_id", "--require", "cka_id>=1")
    assert "Use LP: of 2 protocols" in (out / "report.html").read_text()
    for margin, cause in {"mca": "--margin mca=0.02", "mca=2%": "a gap such as 0.02"}.items():
        assert cause in cli("pareto", out, "--margin", margin).stderr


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
def test_a_bad_aim_or_search_is_refused_before_any_work(data, tmp_path, change, cause):
    file = write_sweep(tmp_path / "s.yaml", data)
    refused = cli("run", file, "--out", tmp_path / "out", "--set", change)
    assert refused.exit_code == 2 and cause in refused.stderr and not (tmp_path / "out").exists()


def test_aims_do_not_stop_a_sweep_without_results_from_ending(data, tmp_path):
    aims = {"objectives": ["balanced_accuracy"], "require": ["id_accuracy>0.5"]}
    changes = {"grid": {"protocols": ["FT"]}, "ft": {"lr": 1e12}}
    run_here(write_sweep(tmp_path / "s.yaml", data, **changes, **aims), tmp_path / "out")
    assert "No protocol has complete results" in cli("pareto", tmp_path / "out").stdout


def test_a_rare_class_is_named_when_it_is_neglected_and_class_weights_mend_that(data, tmp_path):
    for split, counts in {"train": (100, 5), "test": (12, 6)}.items():
        for name, count in zip(("common-a", "rare-b"), counts, strict=True):
            write_classes(tmp_path / split, [name], count, seed=count)
    folders = {split: str(tmp_path / split) for split in ("train", "test")}
    changes = {"data": folders, "grid": {"protocols": ["LP"]}, "lp": {"lr": 0.01}}
    file, out = write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    run_here(file, out)
    neglect = 'LP never predicts the right class for "rare-b"'
    *_, scarce, neglected = pareto(out)["warnings"]
    assert neglect in neglected and scarce.startswith("Too few") and "common-a" not in scarce
    assert neglect in adaptsweep.load(out).recommend().text
    assert "the right class for &#34;rare-b" in (out / "report.html").read_text()
    assert table(out, "results").balanced_accuracy.item() == 0.5

    run_here(file, out, ["lp.class_weights=balanced"])
    assert table(out, "results").balanced_accuracy.item() > 0.7
    assert "never predicts" not in cli("pareto", out).stdout
