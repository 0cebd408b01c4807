"""The cost of the analysis: of `pareto` with many protocols, and of all of it at the paper's size.

python -m benchmarks.analysis pareto
python -m benchmarks.analysis size OUT    OUT is a finished sweep, as of benchmarks.study
"""

import json
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

from evaluation.metrics.definitions import PAPER_OBJECTIVES
from evaluation.metrics.scoring import predictions_of, score
from evaluation.report.page import ReportData, build_report
from orchestrator.results.analysis import analyse_tables
from orchestrator.results.reader import Output
from orchestrator.results.schemas import to_parquet
from orchestrator.spec.sweep import Sweep
from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.evaluation.analysis.simulation import simulate

rng = np.random.default_rng(0)
SWEEP = Sweep.parse({"backbone": "resnet18", "data": {"train": "."}}).model_dump(mode="json")
MANIFEST = {"sweep": SWEEP, "backbones": [], "classes": []}
# A small process starts the command, as a child's peak memory begins at its parent's.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
line = [sys.executable, "-m", "orchestrator", "pareto", sys.argv[1]]
subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"{time.perf_counter() - began:.1f} s, {peak / 1e6:.2f} GB")
"""


def pareto(*counts):
    """The whole command, for three seeds and five objectives of 300 images each."""
    for count in map(int, counts or (300, 3000)):
        scattered = rng.normal(0.7, 0.05, (count, 5))
        # Equal sums of gains put nearly every protocol on the front, which is the worst case.
        signs = np.array([1, 1, 1, -1, 1])
        traded = 0.5 + signs * 1.5 * (scattered - scattered.mean(axis=1, keepdims=True))
        for shape, truths in {"scattered": scattered, "trade-offs": traded}.items():
            named = {f"protocol {index}": row for index, row in enumerate(truths)}
            results, contributions = simulate(rng, named, 0.02, metrics=PAPER_OBJECTIVES)
            tables = {"results": results.assign(status="complete"), "contributions": contributions}
            with tempfile.TemporaryDirectory() as out:
                location = Store.create(Location(out), []).location
                location.write("sweep.json", json.dumps(MANIFEST).encode())
                for name, table in (tables | {"details": pd.DataFrame()}).items():
                    location.write(f"{name}.parquet", to_parquet(name, table))
                results.to_csv(f"{out}/plain.csv", index=False)
                for kind, source in {"output": out, "plain table": f"{out}/plain.csv"}.items():
                    line = [sys.executable, "-c", MEASURE, source]
                    cost = subprocess.check_output(line, text=True).strip()
                    print(f"{count} protocols, {shape}, {kind}: {cost}", flush=True)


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
        of_seeds = []
        for seed in range(3):
            slips = rng.random(len(predictions)) < 0.02
            scores = score(predictions.assign(prediction=predictions.prediction.mask(slips, 0)))
            rows.append(run | scores.metrics | {"seed": seed})
            of_seeds.append(scores.contributions)
        mean = pd.concat(of_seeds).groupby(["metric", "unit"], as_index=False).mean()
        contributions.append(mean.assign(protocol=run["protocol"]))
    scored = time.perf_counter()
    tables = pd.DataFrame(rows), pd.concat(contributions), small["details"]
    analysis = analyse_tables(output.manifest, *tables)
    build_report(ReportData(analysis, manifest=output.manifest, **small))
    print(
        f"{len(rows)} runs of {len(predictions):,} predictions: scoring {scored - began:.0f} s, "
        f"analysis and report {time.perf_counter() - scored:.0f} s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB at most"
    )


{"pareto": pareto, "size": size}[sys.argv[1]](*sys.argv[2:])
