"""The warning that a model would take most of its deployment images for anomalies."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from adaptation.errors import some
from evaluation.analysis.evidence import Evidence

_ALL_SETS = "the OOD images"
_MOST = 0.5
_REMEDY = (
    "If the images in use are like those, the flag means little. Validate on such images, or see "
    "the other anomaly scores in the report."
)


def flagged_shares(details: pd.DataFrame, score: str) -> pd.DataFrame:
    """The rows of details.parquet with the share of each OOD set that a score flags."""
    return details[(details.suite == "ood") & (details.metric == f"flagged_{score}")]


def _most_of(shares: Mapping[str, float]) -> list[str]:
    worst_first = sorted(shares.items(), key=lambda pair: -pair[1])
    return [f"{share:.0%} of {name}" for name, share in worst_first if share > _MOST]


def alarm_warnings(shares: Mapping[str, Mapping[str, float]]) -> list[str]:
    """One for all the models that flag most of a set, with the figures of the first of them."""
    alarmed = {name: sets for name, own in shares.items() if (sets := _most_of(own))}
    if not alarmed:
        return []
    first, *others = alarmed
    likewise = f" Most of a shifted set is also flagged by {some(others, 3)}." if others else ""
    return [f"{first} flags {some(alarmed[first])} as anomalies.{likewise} {_REMEDY}"]


def false_alarms(evidence: Evidence, flagged: pd.DataFrame, winner: str | None) -> list[str]:
    """The warning for a sweep. An entrant without `flagged_shares` is judged by their mean."""
    if "ood_false_alarms" not in evidence.metrics:
        return []
    by_set: dict[str, dict[str, float]] = defaultdict(dict)
    if len(flagged):
        means = evidence.entrants.named(flagged).groupby(["entrant", "dataset"]).value.mean()
        for (name, dataset), share in means.items():
            by_set[name][dataset] = share
    overall = evidence.means.ood_false_alarms
    names = sorted(evidence.names, key=lambda name: name != winner)
    return alarm_warnings({name: by_set[name] or {_ALL_SETS: overall[name]} for name in names})
