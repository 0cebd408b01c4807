"""Judging a sweep's tables by the aims that are kept with it, or by others in their place."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from adaptation.errors import InputError
from evaluation.analysis.aims import Aims
from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.recommendation import Judgement
from orchestrator.results.reader import Output


def judge_tables(
    setup: Mapping[str, Any],
    results: pd.DataFrame,
    contributions: pd.DataFrame,
    details: pd.DataFrame,
    **overrides: Any,
) -> Judgement:
    """`setup` is the content of sweep.json, and `overrides` are those of `Aims.overridden`."""
    kept = (setup["sweep"].get(key) for key in ("objectives", "require", "margins"))
    aims = Aims().overridden(*kept).overridden(**overrides)
    if absent := [name for name in aims.named if name not in results]:
        raise InputError(
            f"this output was written before there was {absent[0]}. Run its sweep again to add "
            "it: nothing is trained."
        )
    recalls = ClassRecalls(details, setup["classes"])
    return Judgement(Evidence(results, contributions), aims, recalls)


def judge_output(output: Output, **overrides: Any) -> Judgement:
    results, details = output.table("results"), output.table("details")
    contributions = output.table("contributions", categories=("protocol", "metric"))
    return judge_tables(output.setup, results, contributions, details, **overrides)
