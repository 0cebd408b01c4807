"""A part of a machine: few cores, little memory and a long TMPDIR."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.orchestrator.execution.faults import alive, assert_unharmed, family_of
from tests.support import wait_for

pytestmark = pytest.mark.slow
BIN = Path(sys.executable).parent


def raylet_of(driver):
    """Return the command line of the driver's raylet."""
    return next(" ".join(each.cmdline()) for each in family_of(driver) if each.name() == "raylet")


def test_one_core_a_long_tmpdir_and_namesakes_of_our_modules(unbroken, gate, tmp_path, empty_cache):
    """The first driver is killed, and the second clears what it left."""
    (temporary := Path(f"{tmp_path}/t".ljust(90, "t"))).mkdir()
    for name in ("evaluation", "timm"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    core, out = min(os.sched_getaffinity(0)), tmp_path / "out"
    options = {
        "command": ["taskset", "-c", str(core), BIN / "adaptsweep", "run"],
        "cwd": tmp_path,
        "env": os.environ | {"TMPDIR": str(temporary)},
    }
    options["env"].pop("TORCHINDUCTOR_CACHE_DIR", None)
    with gate.holding(unbroken.file, out, **options) as (driver, before):
        assert gate.await_worker(driver).nice() == os.nice(0)
        rays_folder = Path(re.search(r"/tmp/adaptsweep-\w+", raylet_of(driver))[0])
    wait_for(lambda: not gate.waiting())
    assert any(temporary.glob("adaptsweep-*"))
    for folder in temporary.glob("*wandb-*"):  # timm imports wandb, which made them in the driver.
        folder.rmdir()
    with gate.holding(unbroken.file, out, **options) as (driver, _):
        gate.open()
        assert driver.wait(300) == 0
        assert "up to 1 run at once" in driver.stderr.read()
    assert not any(temporary.iterdir())
    assert not rays_folder.exists()
    assert_unharmed(out, unbroken.out, before)


@pytest.mark.alone
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no fewer than one")
def test_after_rays_memory_monitor_kills_a_worker_fewer_run_at_once(
    unbroken, gate, tmp_path, monkeypatch
):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    room = 4 * 10**9  # Enough for Ray and two workers, but not for the ballast too.
    threshold = (get_used_memory() + room) / get_system_memory()
    monkeypatch.setenv("RAY_memory_usage_threshold", f"{threshold:.4f}")
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = ["taskset", "-c", cores, BIN / "adaptsweep", "run"]
    with gate.holding(unbroken.file, out := tmp_path / "out", command=command) as (driver, before):
        worker, ballast = gate.await_worker(driver), []

        def killed():
            if len(ballast) < room / 10**7:
                ballast.append(b"x" * 10**7)
            return not alive([worker])

        wait_for(killed)
        ballast.clear()
        gate.open()
        assert driver.wait(300) == 0
        assert "at most 1 trial" in driver.stderr.read()
    assert_unharmed(out, unbroken.out, before)
