"""The accuracy to expect of a candidate on new images, beside that of guessing."""

import math
from collections.abc import Sequence

import numpy as np

from adaptation.errors import plural
from adaptation.inference.metadata import ExpectedAccuracy
from evaluation.analysis.comparison import Comparison
from evaluation.analysis.resampling import optimism

_ACCURACY, _BALANCED = "id_accuracy", "balanced_accuracy"
_TITLES = {_ACCURACY: "an accuracy", _BALANCED: "a balanced accuracy"}
_NEAR_GUESSING = 0.05


def expected_accuracy(
    comparison: Comparison, row: int, class_sizes: Sequence[int] = ()
) -> ExpectedAccuracy | None:
    """Return the estimate for the candidate at `row`, or None if it has no accuracy.

    It is of balanced accuracy if candidates are compared by that. The winner's value and lower end
    are reduced by what choosing it on the same images gains on average. The baseline needs the
    `class_sizes`.
    """
    balanced = _ACCURACY not in comparison.metrics and comparison.balanced
    metric = _BALANCED if balanced else _ACCURACY
    if metric not in comparison.stats.metrics or np.isnan(comparison.stats[metric].means[row]):
        return None
    bias = optimism(comparison, metric) if row == comparison.winner else 0
    mean, low, high = (float(each[row]) for each in comparison.stats[metric].intervals()[:3])
    baseline = None
    if sizes := [size for size in class_sizes if size]:
        baseline = 1 / len(sizes) if balanced else max(sizes) / sum(sizes)
    if math.isnan(low):
        return ExpectedAccuracy(metric, mean, None, None, baseline)
    return ExpectedAccuracy(metric, max(mean - bias, 0), max(low - bias, 0), high, baseline)


def expectation_in_words(estimate: ExpectedAccuracy) -> str:
    ends = "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    title = _TITLES[estimate.metric]
    text = f"On new images like these, expect {title} of {estimate.value:.3f}{ends}."
    if estimate.baseline is None:
        return text
    return f"{text} Always answering the largest class gives {estimate.baseline:.3f}."


def what_would_help(estimate: ExpectedAccuracy, units: int) -> str:
    """Return advice for a model that `units` independent images do not show to beat guessing."""
    if estimate.baseline is None or estimate.low is None:
        return ""
    lead, noise = estimate.value - estimate.baseline, estimate.value - estimate.low
    if lead < _NEAR_GUESSING and noise < 2 * _NEAR_GUESSING:
        return (
            "More images like these are unlikely to help. See whether the labels are right "
            "(`adaptsweep mistakes`), and whether the classes can be told apart on the contact "
            "sheet of `adaptsweep check`. If they differ in small details, raise image_size."
        )
    return (
        f"More images of other objects would help most, as {plural(units, 'independent image')} "
        "can show only a large lead."
    )
