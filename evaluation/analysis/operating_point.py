"""Choosing which images go to a person, so that the others keep a promised rate of errors.

Each table here has held-out predictions, with the columns `label`, `prediction`, `scaled_log_odds`
and `unit`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from adaptation.errors import InputError, plural, suggest
from adaptation.inference.metadata import OperatingPoint
from evaluation.formatting import format_rate
from evaluation.metrics.anomaly_scoring import fewest_for_threshold, threshold


def promised(
    classes: Sequence[str], max_error: float | None, normal: str | None, max_missed: float | None
) -> OperatingPoint | None:
    """Return what was asked for, as an operating point without thresholds, or None for nothing."""
    if (normal is None) != (max_missed is None):
        raise InputError("--normal and --max-missed go together. Give both, or neither.")
    if normal is not None and normal not in classes:
        raise InputError(f'--normal: there is no class "{normal}". {suggest(normal, classes)}')
    for option, rate in (("--max-error", max_error), ("--max-missed", max_missed)):
        if rate is not None and not 0 < rate < 1:
            raise InputError(f"{option} is a fraction between 0 and 1, such as 0.05, not {rate:g}.")
    asked = max_error is not None or normal is not None
    return OperatingPoint(max_error, normal, max_missed) if asked else None


def calibrated(
    point: OperatingPoint, table: pd.DataFrame, classes: Sequence[str]
) -> OperatingPoint:
    """Return the point with thresholds that keep its promise. Raises InputError if none would."""
    if point.normal is not None and point.max_missed:
        own = _normal_threshold(table, classes.index(point.normal), point.normal, point.max_missed)
        point = replace(point, normal_threshold=own)
    if point.max_error:
        left = table[~reviewed(point, table, classes)]
        point = replace(point, threshold=_error_threshold(left, point.max_error, len(table)))
    return point


def reviewed(point: OperatingPoint, table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    bounds = point.thresholds(classes)[table.prediction]
    return table.scaled_log_odds.to_numpy() <= bounds


def _normal_threshold(table: pd.DataFrame, normal: int, name: str, rate: float) -> float | None:
    """Return the conformal quantile of how confidently the other classes are taken for normal."""
    others = table[table.label != normal]
    groups, needed = others.unit.nunique(), fewest_for_threshold(rate)
    if groups < needed:
        least = _rounded_up(1 / (groups + 1))
        raise InputError(
            f"to promise at most {format_rate(rate)} missed takes {needed:,} independent held-out "
            f'images that are not "{name}", and there are {groups:,}. Add at least '
            f"{needed - groups:,}, or give a --max-missed of {least} or more."
        )
    scores = others.scaled_log_odds.where(others.prediction == normal, -math.inf)
    found = threshold(scores.to_numpy(float), rate, groups)
    return found if math.isfinite(found) else None


def _error_threshold(table: pd.DataFrame, rate: float, images: int) -> float | None:
    """Return the least confidence above which the errors, and one more, are within `rate`.

    That one stands for the new image, as in conformal selection (Jin and Candes 2023). It weighs as
    much as a typical group.
    """
    curve = errors_by_confidence(table)
    group = table.groupby("unit").size().pow(2).sum() / max(len(table), 1) or 1
    least = (curve.errors + group) / (curve.images + group)
    if (least <= rate).any():
        last = np.flatnonzero(least <= rate)[-1]
        return float(curve.index[last + 1]) if last + 1 < len(curve) else None
    spare = max(rate * curve.images - curve.errors, default=0)
    advice = "Even its most confident answers are wrong that often, so it needs a better model"
    if spare > 0:
        more = math.ceil(images * (group * (1 - rate) / spare - 1))
        advice = f"That takes about {plural(more, 'more image')} like these"
    raise InputError(
        f"the {images:,} held-out images cannot show that at most {format_rate(rate)} of the "
        f"unreviewed answers are wrong. {advice}, or a --max-error of "
        f"{_rounded_up(min(least, default=1))} or more."
    )


def _rounded_up(rate: float) -> str:
    return f"{math.ceil(round(1000 * rate, 6)) / 1000:g}"


def errors_by_confidence(table: pd.DataFrame) -> pd.DataFrame:
    """Return the `images` and `errors` with at least each log-odds, from the most confident."""
    wrong = (table.label != table.prediction).groupby(table.scaled_log_odds)
    return wrong.agg(images="size", errors="sum").iloc[::-1].cumsum()


def outcomes(
    point: OperatingPoint, table: pd.DataFrame, classes: Sequence[str]
) -> dict[str, pd.Series]:
    """Return a flag for each image that a rate is of, by the rate's name. None is empty."""
    review = pd.Series(reviewed(point, table, classes), table.index)
    found = {"reviewed": review, "error_unreviewed": (table.label != table.prediction)[~review]}
    if point.normal is not None:
        is_normal, called = (
            table[c] == classes.index(point.normal) for c in ("label", "prediction")
        )
        found["missed"] = (called & ~review)[~is_normal]
        found["normal_reviewed"] = review[is_normal]
        found["normal_rejected"] = (~called & ~review)[is_normal]
    return {name: flags for name, flags in found.items() if len(flags)}


def cost_in_words(point: OperatingPoint, table: pd.DataFrame, classes: Sequence[str]) -> str:
    """Return what the point's promise costs on these images."""
    rates = {name: flags.mean() for name, flags in outcomes(point, table, classes).items()}
    aims = []
    if point.max_missed:
        aims.append(f'miss at most {format_rate(point.max_missed)} of what is not "{point.normal}"')
    if point.max_error:
        aims.append(f"be wrong on at most {format_rate(point.max_error)} of the unreviewed images")
    opening = f"To {', and to '.join(aims)}"
    cost = f"a person reviews {format_rate(rates['reviewed'], 0)} of all images"
    if not rates["reviewed"]:
        cost = "no image needs a review"
    elif "normal_reviewed" in rates:
        share = format_rate(rates["normal_reviewed"], 0)
        cost = f'a person reviews {share} of the "{point.normal}" images'
        cost += f", and {format_rate(rates['reviewed'], 0)} of all"
    if rejected := rates.get("normal_rejected"):
        cost += f'. Of the "{point.normal}" images, {format_rate(rejected, 0)} get another label'
    return f"{opening}, {cost}."
