import html
import os
import re
import shutil
import sys

import pandas as pd
import pytest

import adaptsweep
from evaluation.analysis.plain_tables import PAPER_CAVEATS
from evaluation.metrics.definitions import QUALITY_METRICS
from tests.support import (
    cli,
    cli_json,
    command,
    process,
    refusal,
    run_here,
    table,
    untimed,
    write_classes,
    write_sweep,
)


def test_a_sweep_through_ray_scores_every_protocol_on_every_metric(swept):
    results = table(swept.out, "results").set_index("protocol")
    assert len(results) == 9
    assert set(results.status) == {"complete"}
    measured = [name for name in QUALITY_METRICS if not name.endswith(("depth", "test_accuracy"))]
    assert results[measured].stack().between(0, 1).sum() == 9 * len(measured)
    assert results.id_accuracy["LP"] > 0.6
    probed = results.base == "LP"
    assert (results.cka_id[probed] == 1).all()
    assert (results.cka_id[~probed] < 1).all()
    assert results.cka_ood["LP+FT"] < results.cka_ood["WiSE(LP+FT)"] < 1
    assert results.ft_key["WiSE(LP+FT)"] == results.ft_key["LP+FT"]
    assert (results.adversarial_accuracy < 1).any()


def test_the_tables_agree_with_each_other(swept):
    results, details, search, history, steps, summary = (
        table(swept.out, name)
        for name in ("results", "details", "search", "history", "steps", "summary")
    )
    corrupted = details.query("suite == 'corruption' and severity > 0")
    assert len(corrupted) == 9 * 75
    assert set(corrupted.n) == {3}
    mca = corrupted.groupby("protocol").value.mean()[results.protocol]
    assert list(mca) == pytest.approx(list(results.mca))
    assert summary.mca_mean.equals(results.mca)
    assert set(details.query("suite == 'ood'").class_name.dropna()) == {"b", "c"}
    assert set(search.query("lr == 1e12").status) == {"diverged"}
    assert set(search.key[search.chosen]) < set(results.model_key) < set(steps.key)
    assert len(history[history.key == results.lp_key[0]]) == 10
    assert table(swept.out, "splits").split.value_counts()["validation"] == 9


def test_the_summary_leads_with_the_model_its_accuracy_and_the_next_command(swept):
    lead, following = swept.stdout.strip().split("\nNext: ")
    assert adaptsweep.load(swept.out).recommend().text.startswith(" ".join(lead.split()))
    assert "On new images like these, expect" in lead
    assert following.startswith(f"adaptsweep export {swept.out} --to model")
    assert str(swept.out / "report.html") in following


def test_the_summary_fits_on_a_screen(swept):
    lines = swept.stdout.replace(str(swept.out), "runs/tiny").splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100


def test_the_user_sees_our_warnings_and_none_of_rays_noise(swept):
    assert "Widen lp.lr" in swept.stderr
    ours = r"Note: |Warning: |Each trial gets |\w+ images: |[\d,]+ of [\d,]+ steps done"
    assert [line for line in swept.stderr.splitlines() if not re.match(ours, line)] == []


def test_running_again_from_elsewhere_with_the_output_moved_imports_neither_ray_nor_torch(
    swept, out
):
    line = [sys.executable, "-X", "importtime", "-m", "orchestrator", "run"]
    arguments = [os.path.relpath(swept.file, out.parent), "--out", out.name]
    again = process(*line, *arguments, cwd=out.parent)
    assert not re.search(r"\| +(ray|torch|matplotlib)\n", again.stderr)
    assert again.stdout.split("Next:")[0] == swept.stdout.split("Next:")[0]


def test_another_order_and_another_process_change_no_bit(swept, tmp_path):
    run_here(swept.file, tmp_path / "out")
    assert untimed(tmp_path / "out").equals(untimed(swept.out))


def test_a_new_seed_runs_only_its_own_steps(swept, out):
    new = run_here(swept.file, out, ["grid.seeds=[0, 1]"])
    assert {step.kind for step in new} == {"probe", "finetune", "interpolate", "evaluate", "attack"}
    assert {run.seed for run in new if hasattr(run, "seed")} == {1}


def test_a_truncated_file_runs_only_its_own_step(swept, out):
    (head,) = out.glob(f"store/steps/{table(out, 'results').lp_key[0]}.*/head.safetensors")
    head.write_bytes(head.read_bytes()[:100])
    assert [step.kind for step in run_here(swept.file, out)] == ["probe"]


def test_a_vit_runs_all_three_protocols_and_absent_metrics_are_null(data, tmp_path):
    run_here(write_sweep(tmp_path / "vit.yaml", data, "test_vit"), tmp_path / "out")
    results = table(tmp_path / "out", "results")
    assert list(results.protocol) == ["LP", "FT", "LP+FT"]
    assert results.id_accuracy.notna().all()
    assert results[["ood_accuracy", "mca", "anomaly_auroc", "ft_batchnorm"]].isna().all().all()


def test_a_diverged_run_is_a_result_that_stays_off_the_front(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, ft={"lr": 1e12})
    run_here(file, tmp_path / "out")
    assert "FT, LP+FT: diverged" in cli("run", file, "--out", tmp_path / "out").stdout
    assert list(table(tmp_path / "out", "summary").pareto) == [True, False, False]
    assert "diverged" in refusal("export", tmp_path / "out", "FT", "--to", tmp_path / "m")


def test_a_sweep_in_which_everything_diverges_still_ends_with_a_report(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["FT"]}, ft={"lr": 1e12})
    run_here(file, tmp_path / "out")
    cli("run", file, "--out", tmp_path / "out")
    assert list(table(tmp_path / "out", "results").status) == ["diverged"]
    assert "diverged" in (tmp_path / "out/report.html").read_text()
    assert cli_json("pareto", tmp_path / "out")["front"] == []


@pytest.mark.slow
def test_too_many_cpus_are_refused_at_once(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, resources={"cpu": 10_000})
    assert "fits no node" in command("run", file, "--out", tmp_path / "out", status=2).stderr


def test_status_reads_an_output_by_its_uri_and_refuses_other_folders(swept):
    assert "9 complete of 9 runs" in cli("status", swept.out.as_uri()).stdout
    assert "holds no sweep" in refusal("status", swept.out.parent)


def test_pareto_reads_an_output_by_path_or_uri_and_its_tables(swept):
    out, summary = swept.out, table(swept.out, "summary")
    for source in (out, out.as_uri(), out / "results.parquet", out / "summary.parquet"):
        assert cli_json("pareto", source)["front"] == list(summary.protocol[summary.pareto])


def test_nothing_is_recommended_if_nothing_meets_a_constraint(swept):
    options = "--objectives", "adversarial_accuracy", "--require", "mca>1"
    assert cli_json("pareto", swept.out, *options)["recommendation"]["protocol"] is None


@pytest.fixture(scope="module")
def compared(swept, tmp_path_factory):
    """A copy of the shared output, whose report compares it with the paper."""
    out = shutil.copytree(swept.out, tmp_path_factory.mktemp("compared") / "out")
    cli("report", out, "--compare", "paper")
    return out


def test_the_report_is_self_contained(compared):
    page = (compared / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert page.count("data:image/svg+xml") == len(list(compared.glob("report/*.svg"))) == 12


def test_the_report_gives_the_papers_values_with_their_caveats(compared):
    page = html.unescape((compared / "report.html").read_text())
    assert all(text in page for text in ("(0.914)", *PAPER_CAVEATS, "not CIFAR-10-C"))


def test_the_leaderboard_has_the_runs_metrics(compared):
    board = pd.read_csv(compared / "report/leaderboard.csv").set_index("protocol")
    assert board.mca["LP"] == pytest.approx(table(compared, "results").mca[0])
    assert (board.mca_low <= board.mca).all()


def test_a_new_report_removes_the_last_ones_files_and_keeps_the_users(compared, tmp_path):
    out = shutil.copytree(compared, tmp_path / "out")
    (out / "report/notes.md").write_text("mine")
    before = {file.name for file in out.glob("report/*")}
    cli("report", out)
    assert {"notes.md"} < {file.name for file in out.glob("report/*")} < before


def test_names_from_the_users_files_stay_text_in_the_report(own_data, tmp_path):
    write_classes(own_data / "<i>$x$", ["a"], 3, seed=9)
    changes = {"name": "<script>", "data": {"ood": ["<i>$x$"]}, "grid": {"protocols": ["LP"]}}
    run_here(write_sweep(tmp_path / "s.yaml", own_data, **changes), tmp_path / "out", report=True)
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;$x$" in page
    assert "<i>" not in page
    assert "<script>" not in page


def test_the_estimate_predicts_the_disk_that_the_sweep_takes(swept):
    estimate = cli_json("plan", swept.file, "--estimate")["estimate"]
    used = sum(file.stat().st_size for file in swept.out.glob("store/steps/*/*"))
    assert estimate["gigabytes"] * 1e9 == pytest.approx(used, rel=0.3)
    assert estimate["hours"] > 0
