"""What bfloat16 and cached views do to the metrics of the paper's grid, beside a change of seed.

python -m benchmarks.shortcuts DATA FOLDER IMAGES

DATA is the data root of sweeps/cifar10-small.yaml. Everything is trained on IMAGES images.
"""

import sys
from pathlib import Path

import pandas as pd
import torch

from adaptation.devices import fastest_precision
from benchmarks.paper_grid import grid_settings, run_grid
from evaluation.metrics.definitions import MAIN_METRICS
from tests.support import table

data, folder, count = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])


def results(precision, views, seed=0):
    out = folder / f"{precision}-{views}"
    changes = f"precision={precision}", f"lp.views={views}", f"grid.seeds=[{seed}]"
    run_grid(out, [*grid_settings(data, count), *changes])
    return table(out, "results").set_index("protocol")


fastest, metrics = fastest_precision(torch.device("cpu")), list(MAIN_METRICS)
default = results(fastest, 20)
augmented = default.lp_augmentation.fillna("vat").ne("vat")
gaps = {
    "bf16 against fp32": results("bf16", 20)[metrics] - results("fp32", 20)[metrics],
    "20 views against all": (default[metrics] - results(fastest, "all")[metrics])[augmented],
    "seed 0 against seed 1": default[metrics] - results(fastest, 20, seed=1)[metrics],
}
print("Mean absolute difference over protocols")
print(pd.DataFrame({name: gap.abs().mean() for name, gap in gaps.items()}).round(4))
print("Mean difference")
print(pd.DataFrame({name: gap.mean() for name, gap in gaps.items()}).round(4))
