"""Ray's own autoscaler, whose nodes are processes on one host."""

import secrets

import pytest
import yaml

from orchestrator.store.lease import holder
from orchestrator.store.location import Location
from tests.support import table, wait_for, write_sweep

pytestmark = [pytest.mark.slow, pytest.mark.services]
NODE = {
    "node_config": {},
    "resources": {"CPU": 1, "object_store_memory": 10**8},
}
COMMANDS = (
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
)
CONFIG = {f"{name}_commands": [] for name in COMMANDS} | {
    "cluster_name": "test",
    "max_workers": 3,
    "idle_timeout_minutes": 0.2,
    "provider": {
        "type": "external",  # Ray's wheel lacks the defaults of the type fake_multinode.
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "launch_multiple": True,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"node_config": {}, "resources": {"CPU": 0}, "max_workers": 0},
        "worker": NODE | {"min_workers": 0, "max_workers": 3},
    },
}


@pytest.mark.parametrize("version", [2, 1])
def test_a_cluster_grows_from_no_workers_in_one_wave_and_shrinks_as_they_idle(
    version, hosts, data, gate, tmp_path
):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    (tmp_path / "autoscaling.yaml").write_text(yaml.safe_dump(CONFIG))
    hosts.variables |= {
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(version - 1),
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    hosts.start("ray start --head --block --num-cpus=0 --autoscaling-config=autoscaling.yaml")
    wait_for(lambda: "Ray runtime started" in (tmp_path / "head.log").read_text())
    resources = {"autoscale": True, "gpu": 0, "checkpoint_seconds": 0}
    file = write_sweep(
        tmp_path / "s.yaml", data, grid={"protocols": ["LP", "FT"]}, resources=resources
    )
    hosts.start(f"adaptsweep run {file} --address auto --out {(out := tmp_path / 'out')}")

    def workers():
        return [node for node in hosts.nodes() if node["Alive"] and node["Resources"].get("CPU")]

    wait_for(gate.nodes)
    logs = "/tmp/ray/session_latest/logs"
    launches = hosts.run(f"grep -rhoE 'Adding [0-9]+ node' {logs}/monitor.log {logs}/events")
    assert set(launches.splitlines()) == {"Adding 3 node"}
    wait_for(lambda: len(workers()) == 1, pause=5)
    gate.open()
    wait_for(lambda: holder(Location(str(out))) is None, pause=1)
    assert list(table(out, "results").status) == ["complete"] * 2
    wait_for(lambda: not workers(), pause=5)
    assert len(hosts.nodes()) == 1 + 3  # None was started in vain.
