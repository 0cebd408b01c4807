"""The warning that a model would take most of its deployment images for anomalies."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from adaptation.errors import first_few
from evaluation.analysis.statistics import RunStats

_ALL_SETS = "the OOD images"
_MOST = 0.5
_REMEDY = (
    "If the images in use are like those, the flag means little. Validate on such images, or see "
    "the other anomaly scores in the report."
)


def flagged_rates(details: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return the rows of details.parquet with the fraction of each OOD set that a score flags."""
    return details[(details.suite == "ood") & (details.metric == f"flagged_{score}")]


def _most_of(rates: Mapping[str, float]) -> list[str]:
    worst_first = sorted(rates.items(), key=lambda pair: -pair[1])
    return [f"{rate:.0%} of {name}" for name, rate in worst_first if rate > _MOST]


def alarm_warnings(rates: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return one warning, in a list, if any models flag most of an OOD set.

    It gives the rates of the first such model, and names the others.
    """
    alarmed = {name: sets for name, own in rates.items() if (sets := _most_of(own))}
    if not alarmed:
        return []
    first, *others = alarmed
    likewise = (
        f" Most of a shifted set is also flagged by {first_few(others, 3)}." if others else ""
    )
    return [f"{first} flags {first_few(alarmed[first])} as anomalies.{likewise} {_REMEDY}"]


def false_alarms(stats: RunStats, flagged: pd.DataFrame, winner: str | None) -> list[str]:
    """Return the warning for a sweep's candidates, with the `winner` first.

    A candidate that has no rows in `flagged` is judged by its mean over the OOD sets.
    """
    if "ood_false_alarms" not in stats.metrics:
        return []
    by_set: dict[str, dict[str, float]] = defaultdict(dict)
    if len(flagged):
        means = stats.candidates.named(flagged).groupby(["candidate", "dataset"]).value.mean()
        for (name, dataset), rate in means.items():
            by_set[name][dataset] = rate
    overall = stats.means.ood_false_alarms
    names = sorted(stats.names, key=lambda name: name != winner)
    return alarm_warnings({name: by_set[name] or {_ALL_SETS: overall[name]} for name in names})
