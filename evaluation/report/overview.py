"""The first screen of the report: what the best model can do, for a reader without statistics."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from adaptation.errors import InputError, first_few
from adaptation.inference.metadata import OperatingPoint
from evaluation.analysis.advice import latency_in_words
from evaluation.analysis.operating_point import calibrated, cost_in_words
from evaluation.analysis.recommendation import Analysis
from evaluation.formatting import format_cost, format_rate

_ERROR_RATES = 0.1, 0.05, 0.02, 0.01


def overview(analysis: Analysis, held_out: pd.DataFrame, manifest: Mapping[str, Any]) -> list[str]:
    """Return a few plain sentences on the winner, whose predictions are `held_out`."""
    if analysis.estimate is None or held_out.empty:
        return []
    classes, means = manifest["classes"], analysis.stats.means.loc[analysis.winner].dropna()
    right = held_out.label == held_out.prediction
    recalls = right.groupby(held_out.label).mean()
    lines = [f"It tells {len(classes):,} classes apart: {first_few(classes, 6)}."]
    if recalls.min() < 1:
        hardest = classes[recalls.idxmin()]
        lines.append(f'"{hardest}" is the hardest, and it finds {recalls.min():.0%} of those.')
    if stricter := [rate for rate in _ERROR_RATES if rate <= (1 - right.mean()) / 2]:
        with suppress(InputError):  # These images cannot support that promise.
            point = calibrated(OperatingPoint(stricter[0]), held_out, classes)
            lines.append(cost_in_words(point, held_out, classes))
    shift = "Nothing here shows how it does on images from another camera or place."
    if "ood_accuracy" in means:
        shift = f"It is right on {format_rate(means.ood_accuracy, 0)} of the images from elsewhere."
    lines.append(shift)
    if "latency_ms" in means:
        latency = format_cost("latency_ms", means.latency_ms)
        lines.append(f"It answers in {latency}. {latency_in_words(analysis.stats)}")
    return lines
