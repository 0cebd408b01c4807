"""The paper's shape of sweep, against the plain script; and what each speed-up does to the metrics.

python -m benchmarks.whole_sweep DATA FOLDER IMAGES

DATA is the data root of sweeps/cifar10-small.yaml. Everything is trained on IMAGES images.
A CPU that emulates bfloat16 runs it for the metrics alone, and does not time it.
"""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch

from adaptation.devices import fastest_precision
from evaluation.metrics.definitions import MAIN_METRICS
from tests.support import ADAPTSWEEP, SWEEPS, table

data, folder, count = Path(sys.argv[1]).absolute(), Path(sys.argv[2]), int(sys.argv[3])
# The evaluation sets come to at most 16 times the training images.
SHAPE = [
    f"data.root={data}",
    f"data.train.limit={count + count // 4}",
    "data.validation=0.2",
    f"data.test.limit={3 * count}",
    f"data.ood[0].limit={2 * count}",
    f"data.corruptions.limit={count // 9}",
    f"data.anomalies=[{{path: cifar100, limit: {count}}}, {{path: textures, limit: {count}}}]",
    'grid.include=["(LP+vat)+FT", "(LP+vat)+(FT+augmix)", "(LP+vat)+(FT+randaug)"]',
    "grid.seeds=[0]",
    "lp={epochs: 200, lr: 0.01}",
    "ft={epochs: 20, lr: 3e-3, batchnorm: frozen}",
]


def timed(line):
    began = time.perf_counter()
    finished = subprocess.run(line, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return time.perf_counter() - began, finished.stdout


def sweep(name, *changes):
    """Seconds for the sweep named PRECISION-VIEWS."""
    precision, views = name.split("-")
    settings = *SHAPE, f"precision={precision}", f"lp.views={views}", *changes
    overrides = [f"--set={each}" for each in settings]
    line = [*ADAPTSWEEP, "run", SWEEPS / "cifar10-small.yaml", "--out", folder / name]
    return timed([*line, *overrides])[0]


def metrics(name):
    return table(folder / name, "results").set_index(["protocol", "seed"])[list(MAIN_METRICS)]


folder.mkdir(parents=True)
fastest = fastest_precision(torch.device("cpu"))
seconds = {}
for precision in sorted({fastest, "fp32"}):
    for views in ("20", "all"):
        name = f"{precision}-{views}"
        seconds[name] = sweep(name)
        print(f"{name}: {seconds[name]:.0f} s", flush=True)
plain, said = timed([sys.executable, "-m", "benchmarks.baseline", folder / "fp32-all"])
print(f"baseline: {plain:.0f} s, {said.strip().splitlines()[-1]}")
for name, spent in seconds.items():
    kinds = table(folder / name, "steps").groupby("kind").seconds.sum().nlargest(4).round()
    accuracy = metrics(name).id_accuracy.mean()
    print(f"{name}: {plain / spent:.2f}x, mean test accuracy {accuracy:.3f}, {kinds.to_dict()}")

default = f"{fastest}-20"
first = metrics(default)
print(f"running a finished sweep again: {sweep(default):.1f} s", flush=True)
sweep("bf16-20")
rounding = metrics("bf16-20") - metrics("fp32-20")
sweep(default, "grid.seeds=[1]")
augmented = table(folder / default, "results").lp_augmentation.fillna("vat").ne("vat").to_numpy()
gaps = {
    "bf16 against fp32": rounding,
    "20 views against all": (first - metrics(f"{fastest}-all"))[augmented],
    "seed 0 against seed 1": first - metrics(default).to_numpy(),
}
print("Mean absolute difference over protocols")
print(pd.DataFrame({name: gap.abs().mean() for name, gap in gaps.items()}).round(4))
print("Mean difference")
print(pd.DataFrame({name: gap.mean() for name, gap in gaps.items()}).round(4))
