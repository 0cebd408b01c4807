"""The warning that a model would take most of its deployment images for anomalies."""

import pandas as pd

from adaptation.errors import some
from evaluation.analysis.evidence import Evidence

_MOST = 0.5
_REMEDY = (
    "If the images in use are like those, the flag means little. Validate on such images, or see "
    "the other anomaly scores in the report."
)


def flagged_shares(details: pd.DataFrame, score: str) -> pd.DataFrame:
    """The rows of details.parquet with the share of each OOD set that a score flags."""
    return details[(details.suite == "ood") & (details.metric == f"flagged_{score}")]


def alarmed(flagged: pd.DataFrame, mean: float) -> list[str]:
    """The sets of which one model flags most. Without `flagged` shares, the `mean` is all known."""
    shares = flagged.groupby("dataset").value.mean() if len(flagged) else {"the OOD images": mean}
    worst_first = sorted(shares.items(), key=lambda pair: -pair[1])
    return [f"{share:.0%} of {name}" for name, share in worst_first if share > _MOST]


def warning(name: str, sets: list[str], likewise: str = "") -> str:
    return f"{name} flags {some(sets)} as anomalies.{likewise} {_REMEDY}"


def false_alarms(evidence: Evidence, flagged: pd.DataFrame, winner: str | None) -> list[str]:
    """One warning for all that flag most of an OOD set, with the winner first if it does."""
    if "ood_false_alarms" not in evidence.metrics:
        return []
    means, rows = evidence.means.ood_false_alarms, evidence.entrants.rows_of(flagged)
    found = {
        name: sets
        for row, name in enumerate(evidence.names)
        if (sets := alarmed(flagged[rows == row], means[name]))
    }
    if not found:
        return []
    first, *others = sorted(found, key=lambda name: name != winner)
    likewise = f" Most of a shifted set is also flagged by {some(others, 3)}." if others else ""
    return [warning(first, found[first], likewise)]
