"""A finished sweep's means and differences, with the report's 95% intervals.

python -m benchmarks.contrasts candidates OUT METRIC...
python -m benchmarks.contrasts scores OUT

`scores` sets each run's five anomaly scores against each other, on its stored predictions.
"""

import sys
from itertools import combinations

import pandas as pd

from adaptation.settings import ANOMALY_SCORES
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.anomaly_scoring import AnomalyDetector, score_anomalies, threshold
from evaluation.metrics.run_metrics import RunMetrics
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep


def show(stats, metrics):
    names = stats.names
    for metric in metrics:
        print(metric)
        for name, mean, low, high in zip(names, *stats[metric].intervals()[:3], strict=True):
            print(f"  {name}: {mean:.3f} ({low:.3f} to {high:.3f})")
        for first, second in combinations(range(len(names)), 2):
            mean, low, high, *_ = stats[metric].differences(second, first)
            print(f"  {names[second]} - {names[first]}: {mean:+.3f} ({low:+.3f} to {high:+.3f})")


def candidates(output, *metrics):
    show(RunStats(output.table("results"), output.table("contributions")), metrics)


def scores(output):
    store, records = output.store, (sweep := StoredSweep(output)).records
    for run in sweep.schedule.graph.runs:
        step = run.evaluation
        parts = enumerate(zip(step.sets[1:], step.predictions, strict=True))
        predictions = pd.concat(
            store.table(records[part.key], "predictions").assign(suite=own.suite, dataset=position)
            for position, (own, part) in parts
            if own.suite != "corruption"
        )
        validation, found = store.table(records[step.thresholds.key], "scores"), {}
        for name in ANOMALY_SCORES:
            limit = threshold(validation[name].to_numpy(), step.anomaly.false_alarms)
            found[name] = RunMetrics()
            score_anomalies(found[name], predictions, AnomalyDetector(name, {name: limit}))
        results = pd.DataFrame({"protocol": name, **each.metrics} for name, each in found.items())
        contributions = pd.concat(found[n].contributions.assign(protocol=n) for n in found)
        print(f"\n{run.protocol} on {run.backbone}, seed {run.seed}")
        show(RunStats(results, contributions), list(results)[1:])


kind, out, *rest = sys.argv[1:]
{"candidates": candidates, "scores": scores}[kind](Output(out), *rest)
