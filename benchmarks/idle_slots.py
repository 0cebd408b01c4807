"""How long a worker idles while a step is ready, in a sweep of short and long steps.

python -m benchmarks.idle_slots [KEY=VALUE]...

A step's start and end come from its record.
"""

import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from orchestrator.driver import run_sweep
from orchestrator.execution.ray import tuner
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.planning.schedule import Schedule
from orchestrator.store.store import Store
from tests.support import save_random_weights, tiny_sweep, write_classes

MIXED = {
    "data": {"corruptions": {"limit": 4}},
    "grid": {"augmentations": ["mixup", "randaug"], "seeds": list(range(9))},
    "lp": {"lr": [0.003, 0.03, 0.3]},
    "ft": {"epochs": 12, "lr": [0.001, 0.003]},
}
ready, keys_of = {}, defaultdict(list)
offer, complete = Schedule._offer, tuner._PoolTrials.on_trial_complete


def timed_offer(schedule, key):
    before = len(schedule._ready)
    offer(schedule, key)
    if len(schedule._ready) > before:
        ready.setdefault(key, time.time())


def noted_completion(callback, iteration, trials, trial, **info):
    if "key" in trial.config:
        keys_of[trial.last_result["pid"]].append(trial.config["key"])
    complete(callback, iteration, trials, trial, **info)


class Slots(Observer):
    def started(self, resources):
        print(resources)
        self.began = time.time()


Schedule._offer, tuner._PoolTrials.on_trial_complete = timed_offer, noted_completion
with tempfile.TemporaryDirectory() as name:
    root = Path(name)
    for seed, part in enumerate(("train", "test")):
        write_classes(root / part, "abc", 30, seed)
    save_random_weights("test_resnet", root / "test_resnet.safetensors")
    sweep, slots = tiny_sweep(root, **MIXED), Slots()
    finished = run_sweep(sweep, sys.argv[1:], f"{name}/out", None, slots, Budget())
    records = Store(finished.location).records()

ends = {key: records[key].finished_at.timestamp() for keys in keys_of.values() for key in keys}
starts = {key: end - records[key].seconds for key, end in ends.items()}
first, last = min(starts.values()), max(ends.values())
ticks = np.arange(first, last, 0.01)
waiting = np.any([(ready[key] <= ticks) & (ticks < start) for key, start in starts.items()], axis=0)
gaps = [(ends[one], starts[other]) for keys in keys_of.values() for one, other in pairwise(keys)]
# The slot of a worker that was replaced is idle until the next newcomer has begun.
arrivals = sorted(starts[keys[0]] for keys in keys_of.values())
departures = sorted(ends[keys[-1]] for keys in keys_of.values())
newcomers = iter(arrivals)
for gone in departures:
    gaps.append((gone, next((came for came in newcomers if came > gone), last)))
idle = [0.01 * waiting[(since <= ticks) & (ticks < until)].sum() for since, until in gaps]
print(f"{len(ends)} steps in {last - first:.0f} s, by {len(keys_of)} worker processes")
print("First steps began after", ", ".join(f"{t - slots.began:.1f}" for t in arrivals[:8]), "s")
print(f"Idle while a step was ready: median {np.median(idle):.2f} s, longest {max(idle):.2f} s")
