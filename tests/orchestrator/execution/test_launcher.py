"""`ray up`, `ray submit` and `ray job submit`, with a worker that is reached by ssh."""

import re
import shutil
import sysconfig

import pytest

from tests.orchestrator.execution.hosts import ADDRESSES
from tests.support import SWEEPS, table, wait_for, write_sweep

pytestmark = [pytest.mark.slow, pytest.mark.services]
SOURCE = "adaptation", "adaptsweep", "evaluation", "orchestrator", "sweeps"


@pytest.fixture
def checkout(hosts, data):
    """A copy of the repository with its cluster file filled in, and sshd on both hosts.

    pip finds the dependencies in this environment, whatever their versions, and downloads nothing.
    """
    hosts.let_ray_off_loopback()
    folder = hosts.folder
    for name in SOURCE:
        shutil.copytree(SWEEPS.parent / name, folder / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(SWEEPS.parent / name, folder)
    (folder / "sweeps/constraints.txt").write_text("")
    changes = {
        "grid": {"protocols": ["FT"], "seeds": [0, 1]},
        "resources": {"checkpoint_seconds": 0},
    }
    write_sweep(folder / "sweeps/quickstart.yaml", data, **changes)
    text = (folder / "sweeps/cluster-local.yaml").read_text()
    values = {f"{host.upper()}_ADDRESS": address for host, address in ADDRESSES.items()}
    for blank, value in (values | {"USER": "sweeper", "KEY_FILE": f"{folder}/key"}).items():
        text = text.replace(blank, value)
    (folder / "sweeps/cluster-local.yaml").write_text(text)

    hosts.variables |= {
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_CONFIG_FILE": "/dev/null",
    }
    hosts.variables["PYTHONPATH"] += f":{sysconfig.get_path('purelib')}"
    hosts.variables["RAY_OVERRIDE_RESOURCES"] = '{"CPU":1}'
    hosts.run("ssh-keygen -qN '' -t ed25519 -f host_key; ssh-keygen -qN '' -t ed25519 -f key")
    for host in ADDRESSES:
        exports = (f"export {name}='{value}'\n" for name, value in hosts.variables.items())
        (folder / host / ".bash_profile").write_text("".join(exports))
        (folder / host / ".bashrc").touch()
        options = f"-o StrictModes=no -o AuthorizedKeysFile={folder}/key.pub"
        hosts.start(f"/usr/sbin/sshd -De -f /dev/null -h {folder}/host_key {options}", host)
    return hosts


def test_the_manuals_commands_run_a_sweep_on_the_head_and_on_a_worker(checkout, gate, tmp_path):
    manual = (SWEEPS.parent / "docs/clusters.md").read_text()
    commands = re.search(r"```sh\n(pip wheel.*?)```", manual, re.DOTALL)[1]
    checkout.run(commands.replace("/shared/run", str(out := tmp_path / "out")))
    wait_for(lambda: len(set(gate.nodes())) == 2)

    (tmp_path / "sweeps/new.txt").touch()
    checkout.run("ray up -y sweeps/cluster-local.yaml")  # It must not disturb the sweep.
    assert (tmp_path / "head/sweeps/new.txt").exists()
    gate.open()
    wait_for((out / "report.html").exists)
    assert list(table(out, "results").status) == ["complete"] * 2
    trained_on = table(out, "steps").query("kind == 'finetune'").node.str.split("/").str[0]
    assert set(trained_on) == set(ADDRESSES.values())

    job = "ray job submit --address http://127.0.0.1:8265 --working-dir sweeps -- adaptsweep run"
    checkout.run(f"{job} quickstart.yaml --out {tmp_path}/job")
    assert list(table(tmp_path / "job", "results").status) == ["complete"] * 2
    assert "is a temporary folder" in checkout.run(f"{job} quickstart.yaml 2>&1", status=1)
    assert len(checkout.nodes()) == 2
