"""The paper's claims as differences between protocols, in the paper and in a small sweep.

python -m benchmarks.study SWEEP DATA OUT

It runs a reduced form of SWEEP, whose data root is DATA, into OUT. A claim holds or is reversed
where the 95% interval of its difference excludes zero.
"""

import subprocess
import sys
from pathlib import Path

import pandas as pd

from evaluation.analysis.plain_tables import PAPER, read_results
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.definitions import METRICS, PAPER_OBJECTIVES
from tests.support import ADAPTSWEEP, table

# The augmentations are those that the paper tabulates.
REDUCED = [
    "image_size=64",
    "data.train.limit=1200",
    "data.corruptions={samples: 750}",
    "grid.augmentations=[augmix, cutmix, randaug]",
    'grid.include=["(LP+vat)+(FT+augmix)", "(LP+vat)+(FT+randaug)", "WiSE(LP+FT)"]',
    "lp.views=10",
    "ft={epochs: 3, lr: [1e-3, 3e-3, 1e-2], batchnorm: frozen}",
    "search.widen=1",
]
PIXEL, MIXING = ("augmix", "randaug"), ("cutmix",)
POINTS = {"LP+{}": "LP", "FT+{}": "FT", "(LP+{})+FT": "LP+FT", "LP+(FT+{})": "LP+FT"}
OOD, SAFETY = ["ood_accuracy"], ["mca", "rms_corrupted", "anomaly_auroc"]
# (a protocol, its rival, the augmentations to average over, metrics, whether it is said to win)
CLAIMS = [
    *(("LP+FT", rival, [""], OOD, True) for rival in ("LP", "FT")),
    *(("FT", rival, [""], SAFETY, True) for rival in ("LP", "LP+FT")),
    *((name, base, PIXEL, OOD, True) for name, base in POINTS.items()),
    *((name, base, MIXING, OOD, False) for name, base in POINTS.items() if name != "(LP+{})+FT"),
    *(("(LP+{})+FT", rival, MIXING, OOD, True) for rival in ("LP+{}", "LP+FT")),
    ("(LP+vat)+(FT+{})", "LP+(FT+{})", PIXEL, PAPER_OBJECTIVES, True),
    ("(LP+vat)+(FT+{})", "FT+{}", PIXEL, PAPER_OBJECTIVES, True),
    ("WiSE(LP+FT)", "LP+FT", [""], PAPER_OBJECTIVES, True),
]


def averaged(rows, forms, added, keys):
    """Return each form of protocol as one protocol: the mean over the augmentations in `added`."""
    return pd.concat(
        rows[rows.protocol.isin([form.format(name) for name in added])]
        .groupby(keys, as_index=False)
        .mean(numeric_only=True)
        .assign(protocol=form.format(added[0]))
        for form in forms
    ).reset_index(drop=True)


def difference(results, contributions, forms, added, metric):
    """Return (mean, low, high) of the first form minus the second, or None if either is missing."""
    named = {form.format(name) for form in forms for name in added}
    if not named <= set(results.protocol):
        return None
    tables = [(results, "seed"), (contributions, ["metric", "unit"])]
    # The other protocols stay, so that the variances of seeds are shrunk as in the report.
    stats = RunStats(
        *(
            pd.concat([averaged(rows, forms, added, keys), rows[~rows.protocol.isin(named)]])
            .drop(columns=["backbone", "status"], errors="ignore")
            .reset_index(drop=True)
            for rows, keys in tables
            if rows is not None
        )
    )
    return stats[metric].differences(0, 1)[:3]


file, data, out = map(Path, sys.argv[1:])
settings = f"data.root={data.absolute()}", *REDUCED
line = [*ADAPTSWEEP, "run", file, "--out", out, *(f"--set={each}" for each in settings)]
subprocess.run(line, check=True)
paper = read_results(PAPER).assign(seed=0)
sweep = table(out, "results"), table(out, "contributions")
for *forms, added, metrics, wins in CLAIMS:
    for metric in metrics:
        theirs = difference(paper, None, forms, added, metric)
        mean, low, high = difference(*sweep, forms, added, metric)
        verdict = "holds" if (METRICS[metric].sign * mean > 0) == wins else "reversed"
        cells = [" \N{MINUS SIGN} ".join(forms).replace("{}", "aug"), metric]
        cells += [f"{theirs[0]:+.3f}" if theirs else "", f"{mean:+.3f} ± {(high - low) / 2:.3f}"]
        print(f"| {' | '.join(cells)} | {'cannot tell' if low <= 0 <= high else verdict} |")
