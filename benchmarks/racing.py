"""What a race saves, and what it adds to the regret of the choice.

python -m benchmarks.racing simulated
python -m benchmarks.racing real DATA

`real` races a small form of sweeps/cifar10-small.yaml, whose data root is DATA, and then runs the
rest of its grid in the same output.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import adaptsweep
from evaluation.metrics.definitions import PAPER_OBJECTIVES
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from tests.orchestrator.planning.simulated_race import (
    SIGNS,
    Plans,
    added_regret,
    image_passes,
    simulate,
)
from tests.support import ADAPTSWEEP, SWEEPS

WORLDS = [{}, {"noise": 0.02}, {"spread": 0.01}, {"likeness": 0.5}]
SMALL = [
    "image_size=32",
    "data.train.limit=360",
    "data.test={path: cifar10/test, limit: 300}",
    "data.ood[0].limit=150",
    "data.corruptions={samples: 300}",
    "data.anomalies=[{path: textures, limit: 100}]",
    "grid.include=['(LP+vat)+FT', '(LP+vat)+(FT+augmix)', '(LP+vat)+(FT+randaug)']",
    "lp={epochs: 50, lr: [0.003, 0.03, 0.3], views: 5}",
    "ft={epochs: 3, lr: [3e-4, 1e-3, 3e-3], batchnorm: frozen}",
]


def simulated():
    for backbones in (1, 4):
        rng, plans = np.random.default_rng(backbones), Plans(backbones)
        done = (plans.race(simulate(rng, backbones)[1])[1] for _ in range(10))
        work = np.array(list(map(image_passes, done))) / image_passes(plans.full)
        print(f"{backbones} backbones: {work.mean():.1%} of the passes, at most {work.max():.1%}")
        for world in WORLDS:
            added = [added_regret(*simulate(rng, backbones, **world)) for _ in range(1000)]
            error = np.std(added) / np.sqrt(len(added))
            print(f"  {world}: adds {np.mean(added):.4f} ± {error:.4f}")


def real(data):
    passes, choices = {}, {}
    with tempfile.TemporaryDirectory() as out:
        for race in (True, False):
            changes = f"data.root={Path(data).absolute()}", f"race={race}", *SMALL
            line = [*ADAPTSWEEP, "run", SWEEPS / "cifar10-small.yaml", "--out", out]
            subprocess.run([*line, *(f"--set={each}" for each in changes)], check=True)
            sweep = StoredSweep(Output(out))
            steps, records = sweep.schedule.graph.steps, sweep.records
            passes[race] = image_passes(step for key, step in steps.items() if key in records)
            choices[race] = (results := adaptsweep.load(out)).recommend().protocol
    gains = results.runs.groupby("protocol")[list(PAPER_OBJECTIVES)].mean() * SIGNS
    regrets = (gains.max() - gains).max(axis=1)
    print(f"The race took {passes[True] / passes[False]:.1%} of the passes.")
    for race, choice in choices.items():
        print(f"race: {race} chose {choice}, whose regret in the grid is {regrets[choice]:.4f}.")


{"simulated": simulated, "real": real}[sys.argv[1]](*sys.argv[2:])
