"""Whether the driver keeps up with many short steps on many workers, and in how much memory.

python -m benchmarks.many_steps 10000 64    (steps and slots)

The graph, Tune, the workers' processes and the store are real. The slots are logical, so a worker
does no arithmetic: it sleeps for a second, and stores a copy of a real result of that kind of step.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from adaptation.keys import Step
from orchestrator.driver import run_sweep
from orchestrator.execution.ray import trial, tuner
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.results.reader import Output
from orchestrator.store.location import Location
from orchestrator.store.store import Store

# In a process of its own, so that its memory is not counted.
FIRST_SEED = """
import sys
from pathlib import Path
from tests.support import run_here, save_random_weights, write_classes, write_sweep
root = Path(sys.argv[1])
for seed, part in enumerate(("train", "test")):
    write_classes(root / part, "abc", 20, seed)
save_random_weights("test_resnet", root / "test_resnet.safetensors")
changes = {"grid": {"protocols": ["LP"]}, "lp": {"epochs": 1}, "resources": {"memory": 0.1}}
run_here(write_sweep(root / "s.yaml", root, **changes), root / "out")
"""


def copying_trial(store: Path, examples: dict) -> type:
    class CopyingTrial(trial.StepTrial):
        def prepare(self, cpus: float) -> None:
            return None

        def perform(self, step: Step, pause_at: float) -> dict:
            time.sleep(1)
            for each in (*step.substeps, step):
                example, folder = examples[each.kind], f"{each.key}.00000000"
                own = {"key": each.key, "folder": folder, "finished_at": datetime.now(UTC)}
                source = store / "steps" / example.folder
                shutil.copytree(source, store / "steps" / folder, copy_function=os.link)
                record = example.model_copy(update=own | {"step": each.description, "seconds": 1})
                (store / f"records/{each.key}.json").write_text(record.model_dump_json())
            return record.result

    return CopyingTrial


class Timeline(Observer):
    def stopped(self) -> None:
        self.megabytes = peak_megabytes()


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


steps, slots = map(int, sys.argv[1:3])
os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": slots})
with tempfile.TemporaryDirectory() as name:
    subprocess.run([sys.executable, "-c", FIRST_SEED, name], check=True)
    store, timeline = Store(Location(f"{name}/out")), Timeline()
    earlier = store.records()
    examples = {key.partition("-")[0]: record for key, record in earlier.items()}
    tuner.StepTrial = copying_trial(Path(name, "out/store"), examples)
    seeds, began = f"grid.seeds={list(range(steps // 2 + 1))}", time.time()
    budget = Budget.parse("10h", time.monotonic())  # Any budget adds to the driver's work.
    run_sweep(Path(name, "s.yaml"), [seeds], f"{name}/out", None, timeline, budget)
    ended, megabytes = time.time(), peak_megabytes()
    table = Output(f"{name}/out").table("steps")

new = table[~table.key.isin(earlier)]
ends = np.sort([moment.timestamp() for moment in new.finished_at])
rates = [(len(part) - 1) / (part[-1] - part[0]) for part in np.array_split(ends, 10)]
print(f"{len(new):,} steps on {slots} slots, of which {sum(new.status == 'complete'):,} complete")
print(f"{ends[0] - began:.0f} s to the first, {ends[-1] - ends[0]:.0f} s to the last, ", end="")
print(f"and {ended - ends[-1]:.0f} s for the tables and the report")
print("Steps a second, in each tenth:", ", ".join(f"{rate:.0f}" for rate in rates))
print(f"Driver's peak: {timeline.megabytes:.0f} MB with the trials, {megabytes:.0f} MB in all")
