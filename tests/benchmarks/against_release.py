"""Whether this checkout gives a release's figures, and in how much time.

python -m tests.benchmarks.against_release CHECKOUT DATA

CHECKOUT holds the release's source, and DATA is the data root of sweeps/pacs.yaml. The two take
turns at a small form of that sweep, so that a slow spell of the machine hits both.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from tests.support import ADAPTSWEEP, SWEEPS, table

checkouts = {"release": Path(sys.argv[1]), "now": SWEEPS.parent}
SMALL = [
    f"data.root={Path(sys.argv[2]).absolute()}",
    "data.train.limit=400",
    *(f"data.ood[{index}].limit=140" for index in range(3)),
    "data.corruptions.limit=7",
    "data.anomalies[0].limit=100",
    "grid={protocols: [LP, FT, LP+FT], seeds: [0, 1]}",
    "ft={epochs: 3, lr: [1e-3, 1e-2], batchnorm: frozen}",
]


def seconds(name, command, out):
    line = [*ADAPTSWEEP, command, SWEEPS / "pacs.yaml", "--out", out]
    began = time.perf_counter()
    settings = [f"--set={each}" for each in SMALL]
    subprocess.run([*line, *settings], cwd=checkouts[name], check=True, capture_output=True)
    return time.perf_counter() - began


with tempfile.TemporaryDirectory() as temporary:
    folder, times = Path(temporary), {"release": [], "now": []}
    seconds("now", "check", folder)  # Fills the caches, which both share.
    for turn, name in enumerate(["release", "now", "now", "release", "release", "now"]):
        (store := folder / f"{turn}/store").mkdir(parents=True)
        (store / "format.json").write_text('{"format": 1}')  # So that both draw the same images.
        times[name].append(seconds(name, "run", folder / f"{turn}"))
        print(f"{name}: {times[name][-1]:.1f} s", flush=True)
    for name in ("results", "summary", "details", "search", "contributions", "reliability"):
        released = table(folder / "0", name).drop(columns="train_seconds", errors="ignore")
        found = table(folder / "1", name)[list(released)]
        if "metric" in released:  # It has gained the rows of newer metrics.
            found = found[found.metric.isin(released.metric)].reset_index(drop=True)
        pd.testing.assert_frame_equal(found, released, check_exact=True)
    ratio = sum(times["now"]) / sum(times["release"])
    print(f"The keys and the figures are the same, bit for bit, in {ratio:.1%} of the time.")
