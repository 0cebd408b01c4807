"""The state of a sweep, read from its output alone."""

import pandas as pd

from adaptation.errors import some
from orchestrator.results.reader import Output
from orchestrator.results.text import aligned
from orchestrator.store.lease import holder

_STATES = ["complete", "diverged", "running", "pending", "failed", "blocked"]


def failures(steps: pd.DataFrame, whole: bool = False) -> list[str]:
    """Each distinct error with the steps that it stopped: in `whole`, or its last line."""
    failed = steps[steps.status == "failed"].groupby("error").key.agg(list)
    return [
        f"Failed: {some(keys)}\n{error if whole else error.splitlines()[-1]}\n"
        for error, keys in failed.items()
    ]


def describe_status(output: Output) -> str:
    """The records and the lease are newer than the tables, so they have the last word."""
    steps, results = output.table("steps"), output.table("results")
    records, lease = output.store.records(), holder(output.location)
    running = sorted(set(lease.running) - set(records)) if lease else []
    steps["status"] = steps.status.where(steps.status.isin(["failed", "blocked"]), "pending")
    steps.loc[steps.key.isin(running), "status"] = "running"
    recorded = steps.key.isin(records)
    for column in ("status", "error"):
        steps.loc[recorded, column] = [getattr(records[key], column) for key in steps.key[recorded]]

    counts = pd.crosstab(steps.kind, steps.status).reindex(columns=_STATES, fill_value=0)
    runs = ", ".join(f"{count} {status}" for status, count in results.status.value_counts().items())
    driver = (
        f"Process {lease.pid} on {lease.host} is running it." if lease else "It is not running."
    )
    lines = [f"{output.setup['sweep']['name']}: {runs} of {len(results)} runs. {driver}", ""]
    lines += [aligned(counts.reset_index(names="step")), ""]
    lines += [f"Running: {key}" for key in running]
    return "\n".join([*lines, *failures(steps, whole=True)])
