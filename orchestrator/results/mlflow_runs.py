"""Logging a sweep's results to MLflow, as one run for each row of results.parquet."""

import hashlib
import json
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from adaptation.errors import InputError, missing_extra, plural, redact
from adaptation.methods import METHODS
from adaptation.methods.cross_validation import stored_model
from adaptation.process import environment, logger_silenced
from evaluation.metrics.definitions import BOUNDS, COSTS, QUALITY_METRICS
from orchestrator.planning.purposes import training_settings
from orchestrator.planning.run import Run
from orchestrator.results.analysis import analyse_output
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.store.records import Record

# By its own defaults, the client takes four minutes to give up on a server that is down.
_CLIENT_VARIABLES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_ROW_TAG, _DIGEST_TAG = "adaptsweep.row", "adaptsweep.content"
_METRICS = "val_accuracy", *QUALITY_METRICS, *BOUNDS, "train_seconds", *COSTS
_STATUSES = {"complete": "FINISHED", "pending": "SCHEDULED", "skipped": "KILLED"}


class _Entry(NamedTuple):
    """All that is logged of one row. A point of `metrics` is (name, value, milliseconds, step)."""

    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int, int]]
    report: str  # The hash of report.html, for the one run that has it.

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()[:20]


def require_mlflow() -> None:
    if not find_spec("mlflow"):
        raise InputError(missing_extra("MLflow"))


def log_to_mlflow(
    uri: str, output: Output, note: Callable[[str], None], warn: Callable[[str], None]
) -> None:
    """Bring the experiment with the sweep's name up to date. If that fails, it only warns."""
    stored, report = StoredSweep(output), output.location.read("report.html")
    entries, experiment = list(_entries(stored, report)), stored.plan.sweep.name
    unset = {name: value for name, value in _CLIENT_VARIABLES.items() if name not in os.environ}
    try:
        with environment(unset):
            from mlflow import MlflowClient

            with logger_silenced(logging.getLogger("mlflow")):
                _log(MlflowClient(uri), experiment, entries, report)
    except Exception as error:  # Each of MLflow's stores has errors of its own.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        warn(
            redact(f"the results were not logged to MLflow at {uri} ({cause}). ")
            + "They are in the output, and the same command will log them."
        )
    else:
        note(f'MLflow has {plural(len(entries), "run")} of this sweep, in "{experiment}".')


def _entries(stored: StoredSweep, report: bytes) -> Iterator[_Entry]:
    rows = stored.output.table("results").set_index(["backbone", "protocol", "seed"], drop=False)
    advice, runs = analyse_output(stored.output).recommendation, stored.schedule.graph.runs
    best = [r for r in runs if (r.backbone, str(r.protocol)) == (advice.backbone, advice.protocol)]
    reported = stored.schedule.first_complete(best or runs)
    for run in runs:
        row = rows.loc[run.backbone, str(run.protocol), run.seed].dropna()
        name = f"{run.backbone}/{run.protocol}/seed={run.seed}"
        tags = row.filter(["status", "reason", "evaluation_key", "latency_device"]).to_dict()
        tags |= {
            _ROW_TAG: f"{stored.plan.inputs[0].train.key}/{name}",
            "recommended": json.dumps(any(run is each for each in best)),
            "output": stored.output.location.show(""),
        }
        digest = hashlib.sha256(report).hexdigest() if run is reported else ""
        status = _STATUSES.get(row.status, "FAILED")
        yield _Entry(name, status, _params(run, row), tags, _metrics(run, row, stored), digest)


def _params(run: Run, row: pd.Series) -> dict[str, str]:
    """Return a run's settings, without those that a search has yet to choose."""
    params = row.filter(
        ["backbone", "protocol", "seed", "base", "insertion", "model_key"]
    ).to_dict()
    params["fold"] = run.fold
    for stage, chosen, step in () if run.awaits else run.stages:
        own = training_settings(step) | dict(chosen) | {"augmentation": stage.addition}
        params |= {f"{METHODS[stage.method].section()}_{name}": own[name] for name in own}
    return {name: str(value) for name, value in params.items() if value is not None}


def _metrics(run: Run, row: pd.Series, stored: StoredSweep) -> list[tuple[str, float, int, int]]:
    """Return a run's metrics and each stage's curves.

    Their times are those of the records, so that MLflow knows a point that it is sent again.
    """
    points = []
    for stage, _, step in () if run.awaits else run.stages:
        if record := stored.records.get(stored_model(step).key):
            prefix, time = METHODS[stage.method].section(), _end_in_milliseconds(record)
            for epoch in record.result.get("history", []):
                curves = sorted(epoch.keys() - {"epoch"})
                points += [(f"{prefix}/{n}", epoch[n], time, epoch["epoch"]) for n in curves]
    steps = run.latency, *run.metric_steps(stored.records)
    records = (stored.records[step.key] for step in steps if step.key in stored.records)
    time = max(map(_end_in_milliseconds, records), default=0)
    return points + [(name, float(row[name]), time, 0) for name in _METRICS if name in row]


def _end_in_milliseconds(record: Record) -> int:
    return int(1000 * record.finished_at.timestamp())


def _log(client: Any, name: str, entries: list[_Entry], report: bytes) -> None:
    """Create or update each entry's run. Its digest is set last, and says that it is up to date."""
    from mlflow.entities import Metric, Param, RunTag

    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    earlier = _runs_by_row(client, experiment)
    for entry in entries:
        # A run's params cannot change. With other settings, a row is another run.
        same = (
            r
            for r in earlier[entry.tags[_ROW_TAG]]
            if r.data.params.items() <= entry.params.items()
        )
        run = next(same, None) or client.create_run(
            experiment, tags=entry.tags, run_name=entry.name
        )
        if run.data.tags.get(_DIGEST_TAG) == entry.digest:
            continue
        known = run.data.metrics.items()
        client.log_batch(
            run_id := run.info.run_id,
            metrics=[Metric(*point) for point in entry.metrics if point[:2] not in known],
            params=[Param(*pair) for pair in entry.params.items()],
            tags=[RunTag(*pair) for pair in entry.tags.items()],
        )
        if entry.report:
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "report.html")).write_bytes(report)
                client.log_artifact(run_id, str(file))
        client.set_terminated(run_id, entry.status)
        client.set_tag(run_id, _DIGEST_TAG, entry.digest)


def _runs_by_row(client: Any, experiment: str) -> dict[str, list[Any]]:
    runs, token = defaultdict(list), None
    while True:
        page = client.search_runs([experiment], page_token=token)
        for run in page:
            runs[run.data.tags.get(_ROW_TAG)].append(run)
        if not (token := page.token):
            return runs
