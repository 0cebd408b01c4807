"""Warnings about runs that are missing or cannot be compared."""

import numpy as np

from adaptation.errors import first_few
from evaluation.analysis.statistics import RunStats
from evaluation.formatting import joined


def lost_runs(stats: RunStats) -> list[str]:
    """Return a sentence on the candidates with runs that diverged, and one on those that failed."""
    problems = {
        "diverged on a seed, and so left off the front": stats.having("diverged"),
        "some runs failed, and the results leave them out": stats.having("failed"),
    }
    return _sentences(stats, problems)


def _sentences(stats: RunStats, problems: dict[str, np.ndarray]) -> list[str]:
    return [
        f"{first_few(list(map(str, stats.names[rows])), 6)}: {problem}."
        for problem, rows in problems.items()
        if rows.any()
    ]


def caveats(stats: RunStats) -> list[str]:
    """Return a sentence for each way in which the runs fall short of a full comparison."""
    seeds, pending = stats.n_seeds.to_numpy(), stats.having("pending")
    unfinished = {
        "some runs are unfinished, and the results leave them out": pending & (seeds > 0),
        "not tried yet": pending & (seeds == 0),
    }
    notes = lost_runs(stats) + _sentences(stats, unfinished)
    lone = (seeds == 1) & ~stats.having("skipped")
    if any("images only" in stats[m].intervals().basis[lone] for m in stats.quality_metrics[:1]):
        notes.append("With one seed, an interval counts the noise of the images only.")
    if len(devices := latency_devices(stats)) > 1:
        notes.append(f"The latencies cannot be compared, as they are from {joined(devices)}.")
    return notes


def latency_devices(stats: RunStats) -> list[str]:
    runs = stats.results
    return list(runs.latency_device.dropna().unique()) if "latency_device" in runs else []
