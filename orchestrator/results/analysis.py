"""Analysing a sweep's tables by the preferences in its sweep file, or by others in their place."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.false_alarms import flagged_rates
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.recommendation import Analysis
from evaluation.analysis.statistics import RunStats
from orchestrator.results.reader import Output


def analyse_tables(
    manifest: Mapping[str, Any],
    results: pd.DataFrame,
    contributions: pd.DataFrame,
    details: pd.DataFrame,
    **overrides: Any,
) -> Analysis:
    """Return the analysis of a sweep's tables.

    `manifest` is the content of sweep.json, and `overrides` go to `Preferences.overridden`.
    """
    preferences = Preferences.of_sweep(manifest["sweep"]).overridden(**overrides)
    recalls = ClassRecalls(details, manifest["classes"])
    flagged = flagged_rates(details, manifest["sweep"]["anomaly"]["score"])
    return Analysis(RunStats(results, contributions), preferences, recalls, flagged)


def analyse_output(output: Output, **overrides: Any) -> Analysis:
    results, details = output.table("results"), output.table("details")
    contributions = output.table("contributions", categories=("protocol", "backbone", "metric"))
    return analyse_tables(output.manifest, results, contributions, details, **overrides)
