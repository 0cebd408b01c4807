"""The time of `make demo` against a release's, and how precise each one's mCA is.

python -m tests.benchmarks.demo CHECKOUT

CHECKOUT holds the release's source. Each runs its own quickstart, and they take turns.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evaluation import aggregate
from tests.support import ADAPTSWEEP, SWEEPS, table

checkouts = {"release": Path(sys.argv[1]), "now": SWEEPS.parent}


def finished(name, command, out):
    line = [*ADAPTSWEEP, command, "sweeps/quickstart.yaml", "--out", out]
    return subprocess.run(line, cwd=checkouts[name], check=True, capture_output=True, text=True)


with tempfile.TemporaryDirectory() as temporary:
    folder, times, widths = Path(temporary), {"release": [], "now": []}, {}
    finished("now", "check", folder)  # Fills the caches, which both share.
    for turn, name in enumerate(["release", "now", "now", "release"]):
        began = time.perf_counter()
        process = finished(name, "run", out := folder / f"{turn}")
        times[name].append(time.perf_counter() - began)
        warnings = (process.stdout + process.stderr).count("Warning")
        print(f"{name}: {times[name][-1]:.0f} s, {warnings} warnings", flush=True)
        # The first seed alone, so that the interval is that of the images.
        first = table(out, "results").query("seed == 0")
        mca = (
            aggregate(first, table(out, "contributions"))
            .query("metric == 'mca'")
            .dropna(subset="low")
        )
        widths[name] = ((mca.high - mca.low) / 2).set_axis(mca.protocol)
    print(f"Now: {sum(times['now']) / sum(times['release']):.0%} of the release's time.")
    for protocol, width in widths["now"].items():
        print(f"mCA of {protocol}: ±{width:.3f}, against ±{widths['release'][protocol]:.3f}")
