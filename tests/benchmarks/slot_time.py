"""The share of slot time that a sweep spends in the backbone, by sampling its workers' stacks.

python -m tests.benchmarks.slot_time SWEEP [arguments of `adaptsweep run`]

For one CPU to a trial. Slot time is the command's wall time on every core, so start-up, idle
slots and the report all count against the share.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import ADAPTSWEEP

PARTS = {
    "backbone forward": ("timm/models/resnet.py", "timm/models/vision_transformer.py"),
    "backbone backward": ("torch/autograd/",),
    "optimiser": ("torch/optim/",),
    "augmentation": ("adaptation/augment/augmentations.py",),
    "store": ("orchestrator/store/", "serialise"),
    "other work in steps": ("orchestrator/worker/perform.py",),
}
spy = [
    Path(sys.executable).with_name("py-spy"),
    "record",
    "-r4",
    "-fraw",
    "--idle",
    "--nonblocking",
]

with tempfile.TemporaryDirectory() as folder:
    driver, began, spies = psutil.Popen([*ADAPTSWEEP, "run", *sys.argv[1:]]), time.time(), {}
    while driver.poll() is None:
        with suppress(psutil.Error):
            for child in driver.children(recursive=True):
                if child.pid not in spies and ".train" in " ".join(child.cmdline()):
                    line = [*spy, f"-p{child.pid}", f"-o{folder}/{child.pid}", "--full-filenames"]
                    spies[child.pid] = subprocess.Popen(line, stdout=subprocess.DEVNULL)
        time.sleep(2)
    wall, seconds = time.time() - began, Counter()
    for pid, process in spies.items():
        process.wait()
        for line in Path(folder, str(pid)).read_text().splitlines():
            stack, _, samples = line.rpartition(" ")
            part = next((p for p, marks in PARTS.items() if any(m in stack for m in marks)), None)
            if "timm/models/_" in stack or (
                part == "backbone backward" and "methods/lp.py" in stack
            ):
                part = "other work in steps"  # Building a model, or training a head alone.
            seconds[part] += int(samples) / 4
print(f"{wall:.0f} s on {os.cpu_count()} cores")
for part in PARTS:
    print(f"{part}: {seconds[part] / wall / os.cpu_count():.1%}")
