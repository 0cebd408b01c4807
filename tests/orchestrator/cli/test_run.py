import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest

from evaluation.metrics import QUALITIES
from tests.support import TIMED, cli, command, run_here, table, write_classes, write_sweep


def test_a_sweep_through_ray_scores_every_protocol_on_every_metric(swept):
    results = table(swept[1], "results").set_index("protocol")
    assert len(results) == 9 and set(results.status) == {"complete"}
    measured = [name for name in QUALITIES if name != "prediction_depth"]
    assert results[measured].stack().between(0, 1).sum() == 9 * len(measured)
    assert results.id_accuracy["LP"] > 0.6
    probed = results.base == "LP"
    assert (results.cka_id[probed] == 1).all() and (results.cka_id[~probed] < 1).all()
    assert results.cka_ood["LP+FT"] < results.cka_ood["WiSE(LP+FT)"] < 1
    assert results.ft_key["WiSE(LP+FT)"] == results.ft_key["LP+FT"]
    assert (results.adversarial_accuracy < 1).any()


def test_the_tables_agree_with_each_other(swept):
    results, details, search, history, steps, summary = (
        table(swept[1], name)
        for name in ("results", "details", "search", "history", "steps", "summary")
    )
    corrupted = details.query("suite == 'corruption' and severity > 0")
    assert len(corrupted) == 9 * 75 and set(corrupted.n) == {3}
    mca = corrupted.groupby("protocol").value.mean()[results.protocol]
    assert list(mca) == pytest.approx(list(results.mca)) and summary.mca_mean.equals(results.mca)
    assert set(details.query("suite == 'ood'").class_name.dropna()) == {"b", "c"}
    assert set(search.query("lr == 1e12").status) == {"diverged"}
    assert set(search.key[search.chosen]) < set(results.model_key) < set(steps.key)
    assert len(history[history.key == results.lp_key[0]]) == 10
    assert table(swept[1], "splits").split.value_counts()["validation"] == 9


def test_the_user_sees_the_table_the_advice_and_the_files_and_none_of_rays_noise(swept):
    _, out, finished = swept
    assert re.search(r"\S+ \* +0\.\d{3}", finished.stdout) and "\nUse " in finished.stdout
    assert str(out / "report.html") in finished.stdout
    assert "smallest learning rate tried" in finished.stderr
    ours = r"Warning: |Each trial gets |\w+ images: |[\d,]+ of [\d,]+ steps done"
    assert [line for line in finished.stderr.splitlines() if not re.match(ours, line)] == []


def test_running_again_from_elsewhere_with_the_output_moved_imports_neither_ray_nor_torch(
    swept, out
):
    line = [sys.executable, "-X", "importtime", "-m", "orchestrator", "run"]
    arguments = [os.path.relpath(swept[0], out.parent), "--out", out.name]
    again = subprocess.run(line + arguments, cwd=out.parent, capture_output=True, text=True)
    assert again.returncode == 0 and not re.search(r"\| +(ray|torch|matplotlib)\n", again.stderr)
    assert again.stdout.split("Next:")[0] == swept[2].stdout.split("Next:")[0]


def test_another_order_and_another_process_change_no_bit(swept, tmp_path):
    run_here(swept[0], tmp_path / "out")
    here, there = (table(out, "results") for out in (tmp_path / "out", swept[1]))
    assert here.drop(columns=TIMED).equals(there.drop(columns=TIMED))


def test_a_new_seed_or_a_truncated_file_runs_only_what_is_needed(swept, out):
    new = run_here(swept[0], out, ["grid.seeds=[0, 1]"], publish=False)
    assert {step.kind for step in new} == {"probe", "finetune", "interpolate", "evaluate", "attack"}
    assert {run.seed for run in new if hasattr(run, "seed")} == {1}
    (head,) = out.glob(f"store/steps/{table(out, 'results').lp_key[0]}.*/head.safetensors")
    head.write_bytes(head.read_bytes()[:100])
    assert [step.kind for step in run_here(swept[0], out, publish=False)] == ["probe"]


def test_a_vit_runs_all_three_protocols_and_absent_metrics_are_null(data, tmp_path):
    run_here(write_sweep(tmp_path / "vit.yaml", data, "test_vit"), tmp_path / "out")
    results = table(tmp_path / "out", "results")
    assert list(results.protocol) == ["LP", "FT", "LP+FT"] and results.id_accuracy.notna().all()
    assert results[["ood_accuracy", "mca", "anomaly_auroc", "ft_batchnorm"]].isna().all().all()


def test_a_diverged_run_is_a_result_that_stays_off_the_front(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, ft={"lr": 1e12})
    run_here(file, tmp_path / "out", publish=False)
    result = cli("run", file, "--out", tmp_path / "out")
    assert result.exit_code == 0 and "FT, LP+FT: diverged" in result.stdout
    assert list(table(tmp_path / "out", "summary").pareto) == [True, False, False]
    assert "diverged" in cli("export", tmp_path / "out", "FT", "--to", tmp_path / "m").stderr


def test_a_sweep_in_which_everything_diverges_still_ends_with_a_report(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["FT"]}, ft={"lr": 1e12})
    run_here(file, tmp_path / "out", publish=False)
    result = cli("run", file, "--out", tmp_path / "out")
    assert result.exit_code == 0 and "FT: diverged" in result.stdout
    assert "diverged" in (tmp_path / "out/report.html").read_text()
    assert json.loads(cli("pareto", tmp_path / "out", "--json").stdout)["front"] == []


@pytest.mark.slow
def test_too_many_cpus_are_refused_at_once(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, resources={"cpu": 10_000})
    refused = command("run", file, "--out", tmp_path / "out")
    assert refused.returncode == 2 and "fits no node" in refused.stderr


def test_status_and_pareto_read_the_output_by_path_or_uri(swept):
    out = swept[1]
    assert "9 complete of 9 runs. It is not running." in cli("status", out.as_uri()).stdout
    summary = table(out, "summary")
    for source in (out, out.as_uri(), out / "results.parquet", out / "summary.parquet"):
        front = json.loads(cli("pareto", source, "--json").stdout)["front"]
        assert front == list(summary.protocol[summary.pareto])
    strict = cli("pareto", out, "--objectives", "adversarial_accuracy", "--require", "mca>1")
    assert "No protocol meets mca > 1" in strict.stdout
    assert "holds no sweep" in cli("status", out.parent).stderr


def test_the_report_is_self_contained_and_compares_with_the_paper(out):
    assert cli("report", out, "--compare", "paper").exit_code == 0
    page = (out / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert page.count("data:image/svg+xml") == len(list(out.glob("report/*.svg"))) == 11
    assert "(0.914)" in page and "Do not rely on the published AUROCs" in page
    assert "not CIFAR-10-C" in page
    board = pd.read_csv(out / "report/leaderboard.csv").set_index("protocol")
    assert board.mca["LP"] == pytest.approx(table(out, "results").mca[0])
    assert (board.mca_low <= board.mca).all()


def test_a_new_report_removes_the_last_ones_files_and_keeps_the_users(out):
    cli("report", out, "--compare", "paper")
    (out / "report/notes.md").write_text("mine")
    compared = {file.name for file in out.glob("report/*")}
    cli("report", out)
    assert {"notes.md"} < {file.name for file in out.glob("report/*")} < compared


def test_names_from_the_users_files_stay_text_in_the_report(own_data, tmp_path):
    write_classes(own_data / "<i>$x$", ["a"], 3, seed=9)
    changes = {"name": "<script>", "data": {"ood": ["<i>$x$"]}, "grid": {"protocols": ["LP"]}}
    run_here(write_sweep(tmp_path / "s.yaml", own_data, **changes), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;$x$" in page and "<i>" not in page and "<script>" not in page


def test_the_estimate_predicts_the_disk_that_the_sweep_takes(swept):
    estimate = json.loads(cli("plan", swept[0], "--estimate", "--json").stdout)["estimate"]
    used = sum(file.stat().st_size for file in swept[1].glob("store/steps/*/*"))
    assert estimate["gigabytes"] * 1e9 == pytest.approx(used, rel=0.3) and estimate["hours"] > 0
