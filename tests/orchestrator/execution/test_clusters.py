"""Several nodes on loopback, with GPUs that are only bookkeeping."""

import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import torch

from tests.orchestrator.execution.faults import GATED, alive, assert_unharmed
from tests.support import ADAPTSWEEP, SWEEPS, process, run_here, table, wait_for, write_sweep

pytestmark = pytest.mark.slow
NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="these GPUs must not be real")


def test_a_node_that_joins_does_its_share_and_the_tables_are_those_of_one_machine(
    data, cluster, gate, tmp_path
):
    changes = GATED | {"grid": {"protocols": ["LP", "FT"], "seeds": list(range(12))}}
    run_here(file := write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "alone")
    cluster.add_node(num_cpus=1)
    with gate.holding(file, out := tmp_path / "out", "--address", cluster.address) as (
        driver,
        before,
    ):
        late = cluster.add_node(num_cpus=1)
        wait_for(lambda: late.node_id in gate.nodes())
        gate.open()
        assert driver.wait(300) == 0
        assert "has joined, with room for 1 trial." in driver.stderr.read()
    assert_unharmed(out, tmp_path / "alone", before)
    nodes = table(out, "steps").query("kind == 'finetune'").node
    assert 0.25 <= nodes.str.endswith(late.node_id[:8]).mean() <= 0.75


def test_a_node_that_joins_with_other_code_is_named_and_gets_no_step(
    unbroken, cluster, gate, tmp_path, monkeypatch
):
    cluster.add_node(num_cpus=1)
    (older := tmp_path / "older").mkdir()
    (older / "sitecustomize.py").write_text(
        "from orchestrator import installation\ninstallation.fingerprint = lambda: '0.1.0'"
    )
    arguments = unbroken.file, (out := tmp_path / "out"), "--address", cluster.address
    with gate.holding(*arguments) as (driver, before):
        monkeypatch.setenv("PYTHONPATH", str(older))
        late = cluster.add_node(num_cpus=1).node_id[:8]
        assert any(f"{late} has adaptsweep 0.1.0" in said for said in driver.stderr)
        gate.open()
        assert driver.wait(300) == 0
    assert_unharmed(out, unbroken.out, before)
    assert not table(out, "steps").node.str.endswith(late).any()


def test_a_killed_node_changes_nothing(unbroken, cluster, gate, tmp_path):
    node, out = cluster.add_node(num_cpus=1), tmp_path / "out"
    with gate.holding(unbroken.file, out, "--address", cluster.address) as (driver, before):
        worker = gate.await_worker(driver)
        assert worker.nice() == os.nice(0)
        cluster.remove_node(node, allow_graceful=False)
        spare = cluster.add_node(num_cpus=1)
        wait_for(lambda: not alive([worker]))
        gate.open()
        assert driver.wait(300) == 0
    assert_unharmed(out, unbroken.out, before)
    assert table(out, "steps").query("kind == 'finetune'").node.item().endswith(spare.node_id[:8])


@NO_GPU
def test_four_trials_share_each_gpu_of_two_nodes_and_say_if_it_is_unusable(
    data, cluster, gate, tmp_path
):
    nodes = [cluster.add_node(num_cpus=5, num_gpus=1, memory=10**10) for _ in range(2)]
    changes = {"grid": {"protocols": ["FT"], "seeds": list(range(9))}}
    resources = {"cpu": 1, "gpu": 0.25, "checkpoint_seconds": 0}
    file = write_sweep(tmp_path / "s.yaml", data, resources=resources, **changes)
    with gate.holding(file, tmp_path / "out", "--address", cluster.address) as (driver, _):
        wait_for(lambda: len(gate.waiting()) == 8)
        assert Counter(gate.waiting().values()) == {node.node_id: 4 for node in nodes}
        gate.open()
        assert driver.wait(300) == 0
        said = driver.stderr.read()
    assert "8 with 1 CPU, 0.25 GPU and 2.0 GB of memory; 2 with 1 CPU and 0.8 GB" in said
    assert said.count("were granted a GPU, but run on its CPUs: torch ") == 1


@NO_GPU
def test_an_error_on_the_gpu_replaces_the_worker_and_one_of_memory_doubles_its_request(
    unbroken, cluster, gate, tmp_path
):
    cluster.add_node(num_cpus=1, num_gpus=1)
    arguments = "--address", cluster.address, "--set", "resources.gpu=0.5"
    with gate.holding(unbroken.file, out := tmp_path / "out", *arguments) as (driver, before):
        first = gate.await_worker(driver)
        gate.throw(torch.AcceleratorError("CUDA error: device-side assert triggered"))
        second = gate.await_worker(driver, other_than=[first])
        gate.throw(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED in `cublasCreate(handle)`"))
        wait_for(lambda: not alive([first, second]))
        gate.open()
        assert driver.wait(300) == 0
        assert "set resources.gpu: 1." in driver.stderr.read()
    assert_unharmed(out, unbroken.out, before)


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
    other = process(sys.executable, "-c", code, *arguments, tmp_path / "a", status=2)
    assert "Install the same on both" in other.stderr

    # A private mount is a folder that only the driver sees.
    (private := tmp_path / "private").mkdir()
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    unshared = process(*mounted, *ADAPTSWEEP, *arguments, private, status=2)
    assert "cannot read and write the store" in unshared.stderr


def test_an_autoscaling_sweep_waits_for_a_node_and_says_what_it_asks_for(
    unbroken, cluster, gate, tmp_path, monkeypatch
):
    """It waits for longer than Tune does before it warns of a lack of resources."""
    monkeypatch.setenv("TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S", "1")
    gate.open()
    line = [*ADAPTSWEEP, "run", unbroken.file, "--out", out := tmp_path / "out"]
    line += ["--address", cluster.address, "--set=resources.autoscale=true"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, **pipes) as driver:
        try:
            assert any("no live node has a GPU" in said for said in driver.stderr)
            assert "No node has room yet. The cluster is asked to grow" in next(driver.stderr)
            assert any("Waiting for a node that has 1 CPU." in said for said in driver.stderr)
            cluster.add_node(num_cpus=1)
            assert driver.wait(300) == 0
        finally:
            driver.kill()
    assert_unharmed(out, unbroken.out, {})
