"""How time and memory grow from 6,000 to 60,000 images of 64 px.

python -m benchmarks.growth
"""

import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import (
    ADAPTSWEEP,
    FOLDS,
    command,
    save_random_weights,
    table,
    write_classes,
    write_sweep,
)


def private_megabytes(pid):
    """Anonymous memory, which leaves out the mapped arrays that the system can drop."""
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1000 if found else 0


def watch(root, name, **changes):
    """Run a sweep, and print its wall time, the driver's CPU time, and peaks of memory."""
    file = write_sweep(root / f"{name}.yaml", root, **changes)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    driver = psutil.Popen([*ADAPTSWEEP, "run", file, "--out", root / name], **quiet)
    began = time.time()
    cpu = ingesting = own = worker = 0
    while driver.poll() is None:
        with suppress(psutil.Error, OSError):
            cpu, own = sum(driver.cpu_times()[:2]), max(own, private_megabytes(driver.pid))
            if not (root / name / "sweep.json").exists():
                ingesting = own
            for child in driver.children(recursive=True):
                worker = max(worker, private_megabytes(child.pid))
        time.sleep(0.2)
    assert driver.returncode == 0
    print(
        f"{name}: {len(table(root / name, 'steps')):,} steps in {time.time() - began:.0f} s; "
        f"driver {cpu:.0f} s of CPU, {ingesting:.0f} MB to the end of ingest, "
        f"{own:.0f} MB at most; largest worker {worker:.0f} MB",
        flush=True,
    )


with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    os.environ["ADAPTSWEEP_CACHE"] = str(root / "cache")
    save_random_weights("test_resnet", root / "test_resnet.safetensors")
    write_classes(root / "test", ["a", "b", "c"], 10, seed=1)
    write_classes(root / "train", ["a", "b", "c"], 10)
    command("check", write_sweep(root / "s.yaml", root), "--out", root)
    for count in (6000, 60_000):
        write_classes(root / f"{count}", ["a", "b", "c"], count // 3, seed=count, side=64)
        changes = {
            "data": {"train": f"{count}", "stored_size": 64, "validation": 0.01},
            "grid": {"protocols": ["(LP+mixup)+FT"]},
            "lp": {"epochs": 2, "views": 1},
            "ft": {"epochs": 1, "batch_size": 256},
        }
        watch(root, f"{count}-images", **changes)
        folded = {"data": changes["data"] | FOLDS, "grid": {"protocols": ["LP"]}}
        watch(root, f"{count}-images-in-folds", **folded)
