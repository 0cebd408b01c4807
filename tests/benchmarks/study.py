"""The paper's claims as differences between protocols, in the paper and in finished sweeps.

python -m tests.benchmarks.study OUT...

A difference holds or is reversed where its 95% interval excludes zero. Averages over augmentations
have no kin to borrow from, so the interval is Satterthwaite's, from each side's own seeds.
"""

import sys
from pathlib import Path

import pandas as pd
from scipy import stats

from evaluation.analysis.plain_tables import PAPER, read_results
from evaluation.metrics import DEFAULT_OBJECTIVES, METRICS
from tests.support import table

PIXEL, MIXING, WITH_VAT = (
    ("augmix", "autoaug", "randaug"),
    ("cutmix", "mixup"),
    ("augmix", "randaug"),
)
POINTS = {"LP+{}": "LP", "FT+{}": "FT", "(LP+{})+FT": "LP+FT", "LP+(FT+{})": "LP+FT"}
OOD, SAFETY = ["ood_accuracy"], ["mca", "rms_corrupted", "anomaly_auroc"]
# (a protocol, its rival, the augmentations to average over, metrics, whether it is said to win)
CLAIMS = [
    *(("LP+FT", rival, [""], OOD, True) for rival in ("LP", "FT")),
    *(("FT", rival, [""], SAFETY, True) for rival in ("LP", "LP+FT")),
    *((name, base, PIXEL, OOD, True) for name, base in POINTS.items()),
    *((name, base, MIXING, OOD, False) for name, base in POINTS.items() if name != "(LP+{})+FT"),
    *(("(LP+{})+FT", rival, MIXING, OOD, True) for rival in ("LP+{}", "LP+FT")),
    ("(LP+vat)+(FT+{})", "LP+(FT+{})", WITH_VAT, DEFAULT_OBJECTIVES, True),
    ("(LP+vat)+(FT+{})", "FT+{}", WITH_VAT, DEFAULT_OBJECTIVES, True),
    ("WiSE(LP+FT)", "LP+FT", [""], DEFAULT_OBJECTIVES, True),
]


def averaged(rows, forms, added, keys):
    """Each form of protocol as one protocol: the mean over the augmentations in `added`."""
    return pd.concat(
        rows[rows.protocol.isin([form.format(name) for name in added])]
        .groupby(keys, as_index=False)
        .mean(numeric_only=True)
        .assign(protocol=form)
        for form in forms
    ).reset_index(drop=True)


def difference(results, contributions, forms, added, metric):
    known = set(results.protocol)
    if not (added := [name for name in added if {form.format(name) for form in forms} <= known]):
        return None
    seeds = averaged(results, forms, added, "seed").groupby("protocol")[metric]
    mean = seeds.mean()[forms[0]] - seeds.mean()[forms[1]]
    if contributions is None:
        return mean, None
    moves = averaged(contributions[contributions.metric == metric], forms, added, "unit")
    moves = moves.pivot_table("contribution", "unit", "protocol")
    paired = moves[forms[0]] - moves[forms[1]]
    variances = pd.Series([*(seeds.var() / seeds.size()), paired.var() * len(paired)])
    freedoms = pd.Series([*seeds.size(), len(paired)]) - 1
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return mean, stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5


paper = read_results(PAPER).assign(seed=0)
sweeps = [(table(Path(out), "results"), table(Path(out), "contributions")) for out in sys.argv[1:]]
for *forms, added, metrics, wins in CLAIMS:
    for metric in metrics:
        theirs = difference(paper, None, forms, added, metric)
        cells = [" \N{MINUS SIGN} ".join(forms).replace("{}", "aug"), metric]
        cells.append(f"{theirs[0]:+.3f}" if theirs else "")
        for sweep in sweeps:
            if ours := difference(*sweep, forms, added, metric):
                mean, reach = ours
                agrees = (METRICS[metric].sign * mean > 0) == wins
                verdict = "holds" if agrees else "reversed"
                verdict = "cannot tell" if abs(mean) <= reach else verdict
                cells.append(f"{mean:+.3f} ± {reach:.3f}, {verdict}")
            else:
                cells.append("not run")
        print(f"| {' | '.join(cells)} |")
