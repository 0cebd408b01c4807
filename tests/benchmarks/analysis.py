"""The intervals' coverage and power, and the cost of the analysis at the paper's size.

python -m tests.benchmarks.analysis coverage
python -m tests.benchmarks.analysis size OUT    OUT is a finished sweeps/cifar10-small.yaml
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

from evaluation.analysis.intervals import Evidence
from evaluation.report.page import Findings, build_report
from evaluation.scoring import predictions_of, score
from orchestrator.results.reader import Output
from tests.evaluation.analysis.simulation import simulate

rng = np.random.default_rng(0)


def intervals(truths, count, **noise):
    """Arrays (count, [mean, low, high]) for FT, and for FT minus LP."""
    evidences = [Evidence(*simulate(rng, truths, **noise)) for _ in range(count)]
    pairs = [
        [e.interval("id_accuracy", "FT", minus)[:3] for e in evidences] for minus in (None, "LP")
    ]
    return np.array(pairs)


def coverage():
    for seed_noise, group in [(0.02, 1), (0.1, 1), (0.3, 1), (0.02, 10)]:
        noise = {"seed_noise": seed_noise, "group": group}
        mean, gap = intervals({"LP": 0.5, "FT": 0.5}, 1000, **noise)
        error = gap[:, 0].std()
        _, wide = intervals({"LP": 0.5 - 2.5 * error, "FT": 0.5 + 2.5 * error}, 400, **noise)
        print(
            f"{noise}: means covered {np.mean((mean[:, 1] <= 0.5) & (mean[:, 2] >= 0.5)):.1%}, "
            f"differences covered {np.mean((gap[:, 1] <= 0) & (gap[:, 2] >= 0)):.1%}, "
            f"a gap of 5 standard errors found {np.mean(wide[:, 1] > 0):.1%}"
        )


def simulated_predictions():
    """781,200 of them: (suite, images, copies of each) as in the paper."""
    sets = [("id", 10_000, 1), ("ood", 7200, 1)]
    sets += [("corruption", 10_000, 5)] * 15 + [("anomaly", 2000, 1)] * 7
    tables = []
    for index, (suite, images, copies) in enumerate(sets):
        units = np.tile(np.arange(images), copies) + (suite in ("ood", "anomaly")) * index * 10**5
        labels = units % 10 if suite != "anomaly" else np.full(images, -1)
        logits = rng.normal(size=(len(units), 10)) + 3 * (labels[:, None] == np.arange(10))
        where = {"suite": suite, "dataset": index, "severity": np.arange(len(units)) // images}
        tables.append(predictions_of(labels, logits, 1).assign(unit=units, **where))
    return pd.concat(tables, ignore_index=True).astype({"suite": "category"})


def size(out):
    """One seed of OUT gives the small tables their shape, and simulated predictions the rest."""
    output, predictions = Output(out), simulated_predictions()
    small = {name: output.table(name) for name in ("details", "reliability", "search", "history")}
    runs = output.table("results").query("seed == 0").head(34)
    for name in ("details", "reliability"):
        small[name] = pd.concat([small[name].query("seed == 0").assign(seed=s) for s in range(3)])
    began, rows, contributions = time.perf_counter(), [], []
    for run in runs.to_dict("records"):
        moves = []
        for seed in range(3):
            slips = rng.random(len(predictions)) < 0.02
            scores = score(predictions.assign(prediction=predictions.prediction.mask(slips, 0)))
            rows.append(run | scores.metrics | {"seed": seed})
            moves.append(scores.contributions)
        mean = pd.concat(moves).groupby(["metric", "unit"], as_index=False).contribution.mean()
        contributions.append(mean.assign(protocol=run["protocol"]))
    scored = time.perf_counter()
    build_report(
        Findings(pd.DataFrame(rows), pd.concat(contributions), setup=output.setup, **small)
    )
    print(
        f"{len(rows)} runs of {len(predictions):,} predictions: scoring {scored - began:.0f} s, "
        f"analysis and report {time.perf_counter() - scored:.0f} s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB at most"
    )


{"coverage": coverage, "size": size}[sys.argv[1]](*sys.argv[2:])
