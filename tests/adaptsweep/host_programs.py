"""Programs that call `adaptsweep.run`, each in a process of its own.

python -m tests.adaptsweep.host_programs NAME DATA FOLDER
"""

import faulthandler
import importlib
import os
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray
from torchvision.datasets import ImageFolder

import adaptsweep
from tests.support import OFFLINE, tiny_sweep, wait_for

data, folder = map(Path, sys.argv[2:])
PROBE = {"protocols": ["LP"]}


def state():
    """The kernel's list of caught signals shows handlers that Python does not know of."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    caught = re.search(r"SigCgt:\s+(\w+)", Path("/proc/self/status").read_text())[1]
    ordinary = int(caught, 16) & (2**31 - 1)
    return dict(os.environ), Path.cwd(), handlers, ordinary, faulthandler.is_enabled()


def run(name, **changes):
    sweep = tiny_sweep(data, data={"train": ImageFolder(data / "train")}, **changes)
    results = adaptsweep.run(sweep, folder / name)
    assert set(results.runs.status) == {"complete"}
    return results


def start_own_ray():
    (home := folder / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(OFFLINE, HOME=str(home))
    importlib.reload(ray._private.ray_constants)  # It reads the switches on import.
    ray.init("local", num_cpus=2, include_dashboard=False)


def again_and_from_threads():
    """Ray was imported without our switches."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    adaptsweep.run, adaptsweep.load_model  # noqa: B018  (Libraries set variables on import.)
    before = state()
    first = run("first", grid=PROBE)
    assert state() == before
    with ThreadPoolExecutor() as pool:
        others = list(pool.map(lambda name: run(name, grid=PROBE), ["second", "third"]))
    assert state() == before
    assert not ray.is_initialized()
    assert all(other.details.equals(first.details) for other in others)
    assert first.steps.query("kind == 'probe'").node.item().startswith("127.0.0.1/")

    start_own_ray()
    assert ray.get(ray.remote(lambda: 7).remote(), timeout=120) == 7


def on_its_own_ray():
    start_own_ray()
    adaptsweep.run, adaptsweep.load_model  # noqa: B018
    kept, node = ray.put("mine"), ray.get_runtime_context().get_node_id()

    def left_as_it_was():
        wait_for(lambda: ray.available_resources().get("CPU") == 2, 60)
        return ray.get(kept) == "mine" and state() == before

    def interrupt():
        wait_for(lambda: any(folder.glob("endless/store/checkpoints/finetune*")))
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    endless = {"ft": {"epochs": 10**6}, "resources": {"checkpoint_seconds": 0}}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    before = state()
    with pytest.raises(KeyboardInterrupt):
        run("endless", grid={"protocols": ["FT"]}, **endless)
    assert left_as_it_was()

    assert run("short", grid=PROBE).steps.query("kind == 'probe'").node.item().endswith(node[:8])
    assert left_as_it_was()
    with pytest.raises(adaptsweep.InputError, match="already connected"):
        adaptsweep.run(tiny_sweep(data), folder / "elsewhere", address="127.0.0.1:1")


globals()[sys.argv[1]]()
