"""`run` inside someone else's process. These need root, for a private network."""

import os
import sys

import pytest

from tests.support import SWEEPS, process

pytestmark = pytest.mark.slow
# No address leads anywhere, but there is an outward one for Ray to prefer to loopback.
NETWORK = """
ip link set lo up && ip addr add 192.0.2.1/32 dev lo && ip route add default dev lo src 192.0.2.1
exec "$@"
"""


def run_program(name, data, folder, environment):
    program = [sys.executable, "-m", "tests.adaptsweep.host_programs", name, data, folder]
    line = ["unshare", "--net", "sh", "-ec", NETWORK, "sh", *program]
    return process(*line, cwd=SWEEPS.parent, env=environment)


def test_it_runs_again_and_from_threads_on_loopback_and_leaves_the_process_alone(data, tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    assert run_program("again_and_from_threads", data, tmp_path, plain).stdout == ""


def test_it_uses_the_callers_ray_and_frees_it_after_ctrl_c_too(data, tmp_path):
    assert "tune.py" not in run_program("on_its_own_ray", data, tmp_path, os.environ).stderr
