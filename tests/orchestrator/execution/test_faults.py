"""What happens when a sweep's parts die or fail, against real Ray."""

import re
import shutil
import signal

import pytest

import adaptsweep
from orchestrator.store.lease import holder
from orchestrator.store.location import Location
from orchestrator.store.store import Damaged, Store
from tests.orchestrator.execution.faults import GATED, alive, assert_unharmed, family_of
from tests.support import FOLDS, cli, command, refusal, run_here, table, wait_for, write_sweep

pytestmark = pytest.mark.slow


def test_a_budgeted_race_that_is_killed_and_resumed_equals_an_unbroken_one(data, gate, tmp_path):
    changes = GATED | {"race": {"backbones": 1}, "data": FOLDS | {"corruptions": {"samples": 75}}}
    changes |= {"grid": GATED["grid"] | {"seeds": [0, 1]}}
    file, out = write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    names = "test_resnet", "test_vit"
    both = f"backbone={[{'name': name, 'weights': f'{name}.safetensors'} for name in names]}"
    run_here(file, tmp_path / "unbroken", [both])

    # Whether the probes end within a budget's grace period would depend on the host's speed.
    run_here(file, out, [both], until=lambda now: now.graph.first_answer <= now.records.keys())
    brief = command("run", file, "--out", out, "--set", both, "--budget", "1s")
    assert adaptsweep.load(out).recommend().protocol == "LP"
    assert "The budget ran out with" in brief.stdout
    assert (out / "report.html").exists()
    with gate.holding(file, out, "--set", both, "--budget", "1h") as (_, before):
        assert not any(key.startswith("finetune") for key in before)
    wait_for(lambda: not gate.waiting())
    gate.open()
    rest = command("run", file, "--out", out, "--set", both, "--budget", "1h")
    assert "The budget ran out" not in rest.stdout
    assert_unharmed(out, tmp_path / "unbroken", before)
    assert "skipped" in set(table(out, "results").status)


def test_a_budget_ends_a_step_that_has_no_checkpoint_and_would_never_finish(data, tmp_path):
    changes = {"grid": {"protocols": ["LP"]}, "adversarial": {"steps": 1}}
    file, out = write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    # With no step of its kind to go by, an attack is thought to be as quick as its backbone.
    run_here(file, out, ["adversarial=null"])
    for record in (store := Store(Location(str(out)))).records().values():
        store.put(record.model_copy(update={"seconds": 1e-9}))
    ended = command("run", file, "--out", out, "--budget=20s", "--set=adversarial.steps=9999999")
    assert "1 of 1 run" in ended.stdout
    assert adaptsweep.load(out).recommend().protocol == "LP"
    assert "pending" in set(table(out, "steps").status)


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda stop: stop.name
)
def test_a_signal_stops_a_sweep_cleanly_and_it_resumes(unbroken, gate, tmp_path, stop):
    with gate.holding(unbroken.file, out := tmp_path / "out") as (driver, before):
        family = family_of(driver)
        driver.send_signal(stop)
        assert driver.wait(60) == 130
        said = driver.stderr.read()
    assert f"adaptsweep run {unbroken.file} --out {out}" in said
    assert "SIGTERM received" not in said
    wait_for(lambda: not alive(family), 60)
    assert "running" not in set(table(out, "steps").status)
    run_here(unbroken.file, out)
    assert_unharmed(out, unbroken.out, before)


def test_a_killed_driver_leaves_no_process_and_a_killed_worker_changes_nothing(
    unbroken, gate, tmp_path
):
    with gate.holding(unbroken.file, out := tmp_path / "out") as (driver, before):
        family = family_of(driver)
    wait_for(lambda: not alive(family), 120)
    assert not any(out.glob("store/records/finetune*"))

    with gate.holding(unbroken.file, out) as (driver, _):
        gate.await_worker(driver).kill()
        gate.open()
        assert driver.wait(300) == 0
    assert_unharmed(out, unbroken.out, before)


def test_other_commands_work_beside_a_first_sweep_and_after_it_is_killed(unbroken, gate, tmp_path):
    with gate.holding(unbroken.file, out := tmp_path / "out") as (driver, _):
        wait_for(lambda: any(out.glob("store/records/evaluate-*.json")))
        wait_for(lambda: holder(Location(str(out))).running)
        assert f"Process {driver.pid} " in cli("status", out).stdout
        assert "another sweep is running" in refusal("run", unbroken.file, "--out", out)
        cli("export", out, "LP", "--to", tmp_path / "during")
    cli("export", out, "LP", "--to", tmp_path / "after")
    cli("export", unbroken.out, "LP", "--to", tmp_path / "unbroken")
    assert len({file.read_bytes() for file in tmp_path.glob("*/config.json")}) == 1


def test_a_step_that_keeps_failing_is_recorded_and_retried_by_the_next_run(data, tmp_path):
    file, out = write_sweep(tmp_path / "s.yaml", data), tmp_path / "out"
    run_here(file, tmp_path / "reference")
    key = table(tmp_path / "reference", "results").ft_key[1]
    (obstacle := out / "store/checkpoints" / key).mkdir(parents=True)
    failed = command("run", file, "--out", out, status=1)
    assert re.search(f"Failed: {key}\n.*is a directory\n.*read and write", failed.stdout)
    assert list(table(out, "results").status) == ["complete", "failed", "complete"]
    assert list(table(out, "steps").status).count("blocked") == 1
    assert "is a directory" in cli("status", out).stdout
    obstacle.rmdir()
    assert [step.kind for step in run_here(file, out)] == ["finetune", "evaluate"]


def test_an_error_in_the_driver_ends_the_run_with_its_cause(own_data, gate, tmp_path):
    file, out = write_sweep(tmp_path / "s.yaml", own_data, **GATED), tmp_path / "out"
    with gate.holding(file, out) as (driver, records):
        shutil.rmtree(own_data / "train")  # The damaged shard cannot be stored again.
        shards = (record for key, record in records.items() if key.startswith("shard"))
        gate.throw(Damaged(max(shards, key=lambda shard: shard.step["fields"]["count"]).key))
        assert driver.wait(120) == 2
        assert "changed or went missing" in driver.stderr.read()


def test_a_driver_whose_lease_is_taken_stops(unbroken, gate, tmp_path):
    location = Location(str(out := tmp_path / "out"))
    with gate.holding(unbroken.file, out) as (driver, _):
        other = holder(location).model_copy(update={"host": "elsewhere", "token": "other"})

        def stopped():
            location.write("store/lease.json", other.model_dump_json().encode())
            return driver.poll() is not None

        wait_for(stopped)
        assert driver.returncode == 2
        assert "has taken over" in driver.stderr.read()
