"""The state of a sweep, in words."""

import pandas as pd

from adaptation.errors import first_few, plural
from evaluation.analysis.candidates import candidate_name
from evaluation.formatting import format_duration
from orchestrator.planning.schedule import Schedule
from orchestrator.results.failures import failures
from orchestrator.results.reader import Output
from orchestrator.results.text import aligned
from orchestrator.store.lease import holder

_STATES = ["complete", "diverged", "running", "pending", "failed", "blocked"]


def describe_untried(schedule: Schedule, seconds_left: float | None) -> str:
    """Return a sentence on the runs that a budget did not reach, or "" if there are none."""
    runs = schedule.graph.runs
    if not (left := [run for run in runs if schedule.run_status(run) == "pending"]):
        return ""
    several = len({run.backbone for run in runs}) > 1
    names = dict.fromkeys(candidate_name(str(run.protocol), run.backbone, several) for run in left)
    needed = f" They need about {format_duration(seconds_left)}." if seconds_left else ""
    return (
        f"The budget ran out with {len(left)} of {plural(len(runs), 'run')} not tried or not "
        f"finished: {first_few(list(names), 3)}.{needed} The same command goes on from here."
    )


def describe_status(output: Output) -> str:
    """Return the text of `status`. The records and the lease override the older tables."""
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
    lines = [f"{output.manifest['sweep']['name']}: {runs} of {len(results)} runs. {driver}", ""]
    lines += [aligned(counts.reset_index(names="step")), ""]
    lines += [f"Running: {key}" for key in running]
    return "\n".join([*lines, *failures(steps, whole=True)])
