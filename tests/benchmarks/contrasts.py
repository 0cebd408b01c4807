"""A finished sweep's means and differences, with the report's 95% intervals.

python -m tests.benchmarks.contrasts entrants OUT METRIC...
python -m tests.benchmarks.contrasts scores OUT

`scores` sets each run's five anomaly scores against each other, on its stored predictions.
"""

import sys
from itertools import combinations

import pandas as pd

from adaptation.settings import ANOMALY_SCORES
from evaluation.analysis.evidence import Evidence
from evaluation.anomaly_scoring import Alarm, score_anomalies, threshold
from evaluation.tally import Scores
from orchestrator.results.reader import Output
from orchestrator.results.stored_plan import read_plan


def show(evidence, metrics):
    names = evidence.names
    for metric in metrics:
        print(metric)
        for name, mean, low, high in zip(names, *evidence[metric].intervals()[:3], strict=True):
            print(f"  {name}: {mean:.3f} ({low:.3f} to {high:.3f})")
        for first, second in combinations(range(len(names)), 2):
            mean, low, high, *_ = evidence[metric].differences(second, first)
            print(f"  {names[second]} - {names[first]}: {mean:+.3f} ({low:+.3f} to {high:+.3f})")


def entrants(output, *metrics):
    show(Evidence(output.table("results"), output.table("contributions")), metrics)


def scores(output):
    store, records = output.store, output.store.records()
    for run in read_plan(store, records).schedule(records).graph.runs:
        step = run.score
        parts = enumerate(zip(step.sets[1:], step.predictions, strict=True))
        predictions = pd.concat(
            store.table(records[part.key], "predictions").assign(suite=own.suite, dataset=place)
            for place, (own, part) in parts
            if own.suite != "corruption"
        )
        validation, found = store.table(records[step.thresholds.key], "scores"), {}
        for name in ANOMALY_SCORES:
            limit = threshold(validation[name].to_numpy(), step.anomaly.false_alarms)
            score_anomalies(
                found.setdefault(name, Scores()), predictions, Alarm(name, {name: limit})
            )
        results = pd.DataFrame({"protocol": name, **each.metrics} for name, each in found.items())
        moves = pd.concat(each.contributions.assign(protocol=name) for name, each in found.items())
        print(f"\n{run.protocol} on {run.backbone}, seed {run.seed}")
        show(Evidence(results, moves), list(results)[1:])


kind, out, *rest = sys.argv[1:]
{"entrants": entrants, "scores": scores}[kind](Output(out), *rest)
