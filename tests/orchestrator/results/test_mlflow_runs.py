import os
import subprocess

import pytest

from orchestrator.results.mlflow_runs import log_to_mlflow
from orchestrator.results.reader import Output
from tests.support import cli, free_port, listening, run_here, table, wait_for, write_sweep

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
SERVER = pytest.param("server", marks=[pytest.mark.slow, pytest.mark.services])


@pytest.fixture(params=["database", SERVER])
def uri(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "database":
        yield f"sqlite:///{tmp_path}/m.db"
        return
    line = ["mlflow", "server", "--host=127.0.0.1", f"--port={(port := free_port())}"]
    line += ["--workers=1", "--backend-store-uri=sqlite:///m.db"]
    own = {"PATH": f"{os.environ['MLFLOW_BIN']}:{os.environ['PATH']}"}
    with subprocess.Popen(line, env=os.environ | own, start_new_session=True) as server:
        try:
            wait_for(lambda: listening(port), 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, 9)


@pytest.fixture
def sweep(data, tmp_path):
    return write_sweep(tmp_path / "s.yaml", data, name="mine", grid={"protocols": ["LP", "LP+FT"]})


def logged(uri):
    """Return the client, and its runs by name."""
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

    client = MlflowClient(uri)
    runs = client.search_runs(
        [client.get_experiment_by_name("mine").experiment_id], "", ViewType.ALL
    )
    return client, sorted(runs, key=lambda run: run.info.run_name)


def test_each_row_is_a_run_with_its_settings_metrics_and_curves(uri, sweep, tmp_path):
    run_here(sweep, out := tmp_path / "out", report=True)
    assert (
        'MLflow has 2 runs of this sweep, in "mine"'
        in cli("run", sweep, "--out", out, "--mlflow", uri).stderr
    )
    client, (tuned, probe) = logged(uri)
    row = table(out, "results").set_index("protocol").loc["LP+FT"]
    assert (tuned.info.run_name, tuned.info.status) == ("test_resnet/LP+FT/seed=0", "FINISHED")
    assert tuned.data.params.items() >= {"ft_lr": "0.001", "ft_epochs": "2", "seed": "0"}.items()
    assert tuned.data.metrics["id_accuracy"] == row.id_accuracy
    curve = client.get_metric_history(tuned.info.run_id, "ft/loss")
    assert [point.value for point in curve] == list(
        table(out, "history").query("key == @row.ft_key").loss
    )
    (best,) = (run for run in (tuned, probe) if run.data.tags["recommended"] == "true")
    report = client.download_artifacts(best.info.run_id, "report.html", str(tmp_path))
    assert (tmp_path / report).read_bytes() == (out / "report.html").read_bytes()


def test_logging_again_brings_the_runs_up_to_date_and_repeats_nothing(uri, sweep, tmp_path):
    def log(**options):
        run_here(sweep, tmp_path / "out", report=True, **options)
        log_to_mlflow(uri, Output(str(tmp_path / "out")), print, pytest.fail)
        return logged(uri)

    _, early = log(until=lambda now: now.graph.first_answer <= now.records.keys())
    assert [run.info.status for run in early] == ["SCHEDULED", "FINISHED"]
    log()
    client, runs = log()
    assert [run.info.run_id for run in runs] == [run.info.run_id for run in early]
    for run in runs:
        assert run.info.status == "FINISHED"
        assert len(client.get_metric_history(run.info.run_id, "lp/loss")) == 10
        assert len(client.get_metric_history(run.info.run_id, "id_accuracy")) == 1


def test_a_row_with_other_settings_is_another_run(uri, sweep, tmp_path):
    for rate in (0.001, 0.002):
        run_here(sweep, tmp_path / "out", [f"ft.lr={rate}"], report=True)
        log_to_mlflow(uri, Output(str(tmp_path / "out")), print, pytest.fail)
    assert sorted(run.data.params.get("ft_lr", "") for run in logged(uri)[1]) == [
        "",
        "0.001",
        "0.002",
    ]


def test_a_tracker_that_is_down_fails_no_sweep_and_its_password_is_not_shown(sweep, tmp_path):
    run_here(sweep, out := tmp_path / "out", report=True)
    said = cli(
        "run", sweep, "--out", out, "--mlflow", f"http://me:hunter2@127.0.0.1:{free_port()}"
    ).output
    assert "were not logged to MLflow" in said
    assert "hunter2" not in said
