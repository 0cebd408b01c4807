"""Two hosts on this machine, for real Slurm, sshd and autoscalers. See `two_hosts.sh`."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import OFFLINE, SWEEPS, process, wait_for

ADDRESSES = {"head": "10.0.0.1", "worker": "10.0.0.2"}
_NAMESPACES = "--net", "--mount", "--uts", "--pid"


class Hosts:
    """Runs commands on either host, in `folder`. `variables` is their environment."""

    def __init__(self, folder, variables, pids):
        self.folder, self.variables, self._pids = folder, variables, pids

    def run(self, script, host="head", status=0):
        enter = "nsenter", f"--target={self._pids[host]}", *_NAMESPACES
        script = f"cd {self.folder}\n{script}"
        return process(*enter, "bash", "-ec", script, env=self.variables, status=status).stdout

    def start(self, command, host="head"):
        """Start a program, which ends with the hosts at the latest."""
        self.run(f"setsid --fork {command} >> {host}.log 2>&1", host)

    def let_ray_off_loopback(self):
        """Allow Ray's nodes to join across the two hosts. No route leads out of those."""
        del self.variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]

    def nodes(self):
        """Return Ray's description of each node that has ever joined the head."""
        code = "import json, ray; ray.init('auto', log_to_driver=False)"
        code += "; print(json.dumps(ray.nodes()))"
        return json.loads(self.run(f"python -c {shlex.quote(code)}").splitlines()[-1])


@contextmanager
def two_hosts(folder, shared):
    """Yield the hosts. They see `shared` and the repository, and their user is `sweeper`."""
    passed = {name: os.environ[name] for name in ("ADAPTSWEEP_CACHE", "GATE", "PYTHONPATH")}
    variables = OFFLINE | passed
    variables |= {"HOME": "/run/home", "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin"}
    for host in ADDRESSES:
        (folder / host).mkdir()
        (folder / host / "ray_bootstrap_config.yaml").write_text("{}")
    names = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    user = "sweeper:*:0:0::/run/home:/bin/bash\n"
    (folder / "passwd").write_text(user + Path("/etc/passwd").read_text())
    line = ["unshare", *_NAMESPACES, "--kill-child", "--mount-proc"]
    line += [Path(__file__).with_name("two_hosts.sh"), shared, SWEEPS.parent]
    with subprocess.Popen(line, env=os.environ | {"FOLDER": str(folder)}) as outer:
        try:
            wait_for((folder / "head.up").exists, 20)
            (head,) = psutil.Process(outer.pid).children()
            (worker,) = head.children()
            yield Hosts(folder, variables, {"head": head.pid, "worker": worker.pid})
        finally:
            outer.kill()
