"""Clusters, and what happens when their parts die, against real Ray."""

import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pandas as pd
import psutil
import pytest

from orchestrator.store.lease import holder
from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.support import (
    ADAPTSWEEP,
    SWEEPS,
    TIMED,
    cli,
    command,
    run_here,
    table,
    wait_for,
    write_sweep,
)

pytestmark = pytest.mark.slow
TOKEN = secrets.token_hex()  # One for the module, as Ray reads it once in a process.
CHECKPOINT = "store/checkpoints/finetune-" + "?" * 20
# On a fast CPU too, fine-tuning must outlast a renewal of the lease and Ray's notice of a death.
LONG = {
    "grid": {"protocols": ["LP", "LP+(FT+randaug)"]},
    "ft": {"epochs": 200, "batchnorm": "train"},
    "resources": {"checkpoint_seconds": 0},
}


@pytest.fixture(scope="module")
def long_sweep(data, tmp_path_factory):
    """(sweep file, the output of an unbroken run)"""
    folder = tmp_path_factory.mktemp("unbroken")
    run_here(file := write_sweep(folder / "long.yaml", data, **LONG), folder / "out")
    return file, folder / "out"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A head that runs no trials, on loopback."""
    from ray.cluster_utils import Cluster

    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    head = {"num_cpus": 0, "include_dashboard": False}
    yield (started := Cluster(initialize_head=True, head_node_args=head))
    started.shutdown()


@contextmanager
def in_mid_fine_tune(file, out, *arguments):
    """A driver whose fine-tuning has saved a checkpoint, and the records that it has so far."""
    # A shell's background job ignores SIGINT, and its children would inherit that.
    line = ["env", "--default-signal=INT", *ADAPTSWEEP, "run", file, "--out", out, *arguments]
    with subprocess.Popen(
        line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as driver:
        try:
            wait_for(lambda: driver.poll() is not None or any(out.glob(CHECKPOINT)))
            assert driver.poll() is None, driver.stderr.read()
            records = Store(Location(str(out))).records()
            assert not any(key.startswith("finetune") for key in records)
            yield driver, records
        finally:
            driver.kill()


def assert_unharmed(out, unbroken, finished_before):
    for name in ("results", "details", "history"):
        found, expected = (
            table(each, name).drop(columns=TIMED, errors="ignore") for each in (out, unbroken)
        )
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    records = Store(Location(str(out))).records()
    assert all(records[key] == record for key, record in finished_before.items())
    assert not any(out.glob("store/checkpoints/*-*"))


def alive(processes):
    """The command line of each process that still runs. Any of them may end while it is read."""
    lines = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                lines[process] = " ".join(process.cmdline())
    return lines


def test_a_budgeted_race_that_is_killed_and_resumed_equals_an_unbroken_one(data, tmp_path):
    changes = LONG | {"race": {"backbones": 1}, "data": {"corruptions": {"samples": 75}}}
    changes |= {"grid": LONG["grid"] | {"seeds": [0, 1]}, "ft": LONG["ft"] | {"epochs": 100}}
    file, out = write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    names = "test_resnet", "test_vit"
    both = f"backbone={[{'name': name, 'weights': f'{name}.safetensors'} for name in names]}"
    run_here(file, tmp_path / "unbroken", [both])

    brief = command("run", file, "--out", out, "--set", both, "--budget", "1s")
    assert brief.returncode == 0 and "\nUse LP on " in brief.stdout
    assert "The budget ran out with" in brief.stdout and (out / "report.html").exists()
    with in_mid_fine_tune(file, out, "--set", both, "--budget", "1h") as (driver, before):
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    wait_for(lambda: not alive(family))
    rest = command("run", file, "--out", out, "--set", both, "--budget", "1h")
    assert rest.returncode == 0 and "The budget ran out" not in rest.stdout
    assert_unharmed(out, tmp_path / "unbroken", before)
    assert "skipped" in set(table(out, "results").status)


def test_a_budget_ends_a_step_that_has_no_checkpoint_and_would_never_finish(data, tmp_path):
    changes = {"grid": {"protocols": ["LP"]}, "adversarial": {"steps": 1}}
    file, out = write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    # With no step of its kind to go by, an attack is thought to be as quick as its backbone.
    run_here(file, out, ["adversarial=null"], publish=False)
    for record in (store := Store(Location(str(out)))).records().values():
        store.put(record.model_copy(update={"seconds": 1e-9}))
    ended = command(
        "run", file, "--out", out, "--budget", "30s", "--set", "adversarial.steps=9999999"
    )
    assert ended.returncode == 0 and "The budget ran out with 1 of 1 run" in ended.stdout
    assert "\nUse LP" in ended.stdout and "pending" in set(table(out, "steps").status)


def test_a_killed_worker_changes_nothing(long_sweep, tmp_path):
    with in_mid_fine_tune(long_sweep[0], out := tmp_path / "out") as (driver, before):
        family = psutil.Process(driver.pid).children(recursive=True)
        workers = [child for child, line in alive(family).items() if ".train" in line]
        assert workers
        for worker in workers:
            worker.kill()
        assert driver.wait(300) == 0
    assert_unharmed(out, long_sweep[1], before)


def test_a_killed_node_changes_nothing(long_sweep, cluster, tmp_path):
    node, out = cluster.add_node(num_cpus=1), tmp_path / "out"
    with in_mid_fine_tune(long_sweep[0], out, "--address", cluster.address) as (driver, before):
        cluster.remove_node(node, allow_graceful=False)
        spare = cluster.add_node(num_cpus=1)
        assert driver.wait(300) == 0
    assert_unharmed(out, long_sweep[1], before)
    assert table(out, "steps").query("kind == 'finetune'").node.item().endswith(spare.node_id[:8])


def test_ctrl_c_and_a_killed_driver_both_resume_and_leave_no_process(long_sweep, tmp_path):
    file, out = long_sweep[0], tmp_path / "out"
    with in_mid_fine_tune(file, out) as (driver, before):
        family = psutil.Process(driver.pid).children(recursive=True)
        assert "another sweep is running" in cli("run", file, "--out", out).stderr
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130 and "To resume, run: adaptsweep run" in driver.stderr.read()
    wait_for(lambda: not alive(family), 60)
    assert "running" not in set(table(out, "steps").status)

    (checkpoint,) = out.glob(CHECKPOINT)
    saved = checkpoint.stat().st_mtime_ns
    with in_mid_fine_tune(file, out) as (driver, _):
        wait_for(
            lambda: checkpoint.stat().st_mtime_ns > saved and holder(Location(str(out))).running
        )
        assert "is running it" in cli("status", out).stdout
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    wait_for(lambda: not alive(family), 120)
    assert not any(out.glob("store/records/finetune*"))

    assert command("run", file, "--out", out).returncode == 0
    assert_unharmed(out, long_sweep[1], before)


def test_a_finished_run_is_exported_during_a_first_sweep_and_after_a_kill(long_sweep, tmp_path):
    out, endless = tmp_path / "out", "--set=ft.epochs=1000000"
    with in_mid_fine_tune(long_sweep[0], out, endless) as (driver, _):
        wait_for(lambda: any(out.glob("store/records/evaluate-*.json")))
        assert cli("export", out, "LP", "--to", tmp_path / "during").exit_code == 0
        family = psutil.Process(driver.pid).children(recursive=True)
    wait_for(lambda: not alive(family), 120)
    assert cli("export", out, "LP", "--to", tmp_path / "after").exit_code == 0
    cli("export", long_sweep[1], "LP", "--to", tmp_path / "unbroken")
    assert len({file.read_bytes() for file in tmp_path.glob("*/config.json")}) == 1


def test_sigterm_stops_a_sweep_as_ctrl_c_does(long_sweep, tmp_path):
    with in_mid_fine_tune(long_sweep[0], out := tmp_path / "out") as (driver, _):
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.terminate()
        assert driver.wait(60) == 130
        message = driver.stderr.read()
    assert "To resume, run: adaptsweep run" in message and "SIGTERM received" not in message
    wait_for(lambda: not alive(family), 60)
    assert "running" not in set(table(out, "steps").status)


def test_a_step_that_keeps_failing_is_recorded_and_retried_by_the_next_run(data, tmp_path):
    file, out = write_sweep(tmp_path / "s.yaml", data), tmp_path / "out"
    run_here(file, tmp_path / "reference")
    key = table(tmp_path / "reference", "results").ft_key[1]
    (obstacle := out / "store/checkpoints" / key).mkdir(parents=True)
    failed = command("run", file, "--out", out)
    assert failed.returncode == 1 and f"Failed: {key}" in failed.stdout
    assert list(table(out, "results").status) == ["complete", "failed", "complete"]
    assert list(table(out, "steps").status).count("blocked") == 1
    assert "is a directory" in cli("status", out).stdout
    obstacle.rmdir()
    assert [step.kind for step in run_here(file, out)] == ["finetune", "evaluate"]


def test_four_trials_share_each_gpu_of_two_nodes(data, cluster, tmp_path):
    nodes = [cluster.add_node(num_cpus=5, num_gpus=1) for _ in range(2)]
    # With the short steps done, the first eight trials are all long, and are seen side by side.
    run_here(write_sweep(tmp_path / "s.yaml", data, precision="fp32"), tmp_path / "out")
    changes = {"grid": {"protocols": ["FT"], "seeds": list(range(8))}, "ft": {"epochs": 60}}
    resources = {"cpu": 1, "gpu": 0.25}
    file = write_sweep(tmp_path / "s.yaml", data, resources=resources, precision="fp32", **changes)
    finished = command("run", file, "--out", tmp_path / "out", "--address", cluster.address)
    assert finished.returncode == 0, finished.stderr
    assert "1 CPU and 0.25 GPU; up to 8 run at once" in finished.stderr
    steps = table(tmp_path / "out", "steps").query("kind == 'finetune'")
    steps = steps.assign(began=steps.finished_at - pd.to_timedelta(steps.seconds, "s"))
    most_at_once = {
        node[-8:]: max(((on.began <= now) & (now < on.finished_at)).sum() for now in on.began)
        for node, on in steps.groupby("node")
    }
    assert most_at_once == {node.node_id[:8]: 4 for node in nodes}


def test_a_node_with_other_code_or_without_the_store_is_named(data, cluster, tmp_path):
    cluster.add_node(num_cpus=1)
    file = write_sweep(tmp_path / "s.yaml", data)
    edited = tmp_path / "edited"
    for package in ("adaptation", "evaluation", "orchestrator"):
        shutil.copytree(SWEEPS.parent / package, edited / package)
    (edited / "evaluation/extra.py").write_text("EDITED = True\n")
    arguments = ["run", file, "--address", cluster.address, "--out"]
    # Ray hands the driver's import path to the workers, so the edit is hidden from it again.
    code = f"from sys import path; path.insert(0, {str(edited)!r}); import orchestrator.cli as c"
    code += "; del path[0]; c.app()"
    other = subprocess.run(
        [sys.executable, "-c", code, *arguments, tmp_path / "a"], capture_output=True, text=True
    )
    assert other.returncode == 2 and "Install the same on both" in other.stderr

    # A private mount is a folder that only the driver sees.
    (private := tmp_path / "private").mkdir()
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    unshared = subprocess.run(
        [*mounted, *ADAPTSWEEP, *arguments, private], capture_output=True, text=True
    )
    assert unshared.returncode == 2 and "cannot read and write the store" in unshared.stderr
