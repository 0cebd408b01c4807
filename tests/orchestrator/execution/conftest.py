import os
import secrets
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.orchestrator.execution.faults import GATED, Gate
from tests.orchestrator.execution.hosts import two_hosts
from tests.support import run_here, write_sweep

TOKEN = secrets.token_hex()  # One for all tests, as Ray reads it once in a process.


@pytest.fixture(scope="session")
def unbroken(data, tmp_path_factory):
    """A sweep's `file`, and the output of a run of it that met no fault."""
    folder = tmp_path_factory.mktemp("unbroken")
    run_here(file := write_sweep(folder / "gated.yaml", data, **GATED), folder / "out")
    return SimpleNamespace(file=file, out=folder / "out")


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("gate")), prepend=os.pathsep)
    return Gate(tmp_path / "gate")


@pytest.fixture
def private_home(tmp_path, monkeypatch):
    """With the file that keeps a head from asking cloud metadata addresses."""
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))


@pytest.fixture
def cluster(gate, private_home, monkeypatch):
    """A head that runs no trials, on loopback."""
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    head = {"num_cpus": 0, "include_dashboard": False}
    yield (started := Cluster(initialize_head=True, head_node_args=head))
    started.shutdown()


@pytest.fixture
def hosts(gate, tmp_path, tmp_path_factory):
    with two_hosts(tmp_path, tmp_path_factory.getbasetemp().parent) as made:
        yield made
