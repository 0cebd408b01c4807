"""Judging a sweep's tables by the aims that are kept with it, or by others in their place."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from adaptation.errors import InputError
from adaptation.settings import Anomaly
from evaluation.analysis.aims import Aims
from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.false_alarms import flagged_shares
from evaluation.analysis.recommendation import Judgement
from evaluation.metrics import COSTS
from orchestrator.results.reader import Output


def judge_tables(
    setup: Mapping[str, Any],
    results: pd.DataFrame,
    contributions: pd.DataFrame,
    details: pd.DataFrame,
    **overrides: Any,
) -> Judgement:
    """`setup` is the content of sweep.json, and `overrides` are those of `Aims.overridden`."""
    aims = Aims.of_sweep(setup["sweep"]).overridden(**overrides)
    finished = results[results.status == "complete"]
    for name in aims.named:
        untimed = name in COSTS and len(finished) and finished.get(name, pd.Series()).isna().all()
        if untimed or name not in results:
            how = ", with that among its objectives," if name in COSTS else ""
            raise InputError(
                f"this output was written before there was {name}. Run its sweep again{how} to "
                "add it: nothing is trained."
            )
    recalls = ClassRecalls(details, setup["classes"])
    flagged = flagged_shares(details, Anomaly(**setup["sweep"].get("anomaly", {})).score)
    return Judgement(Evidence(results, contributions), aims, recalls, flagged)


def judge_output(output: Output, **overrides: Any) -> Judgement:
    results, details = output.table("results"), output.table("details")
    contributions = output.table("contributions", categories=("protocol", "backbone", "metric"))
    return judge_tables(output.setup, results, contributions, details, **overrides)
