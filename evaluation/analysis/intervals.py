"""Tables of 95% intervals: of each protocol's means, and of each augmentation's effects."""

import numpy as np
import pandas as pd

from adaptation.methods.protocols import Protocol
from evaluation.analysis.evidence import Evidence, Intervals, parsed

_ENDS = ["low", "high", "basis"]


def interval_table(evidence: Evidence) -> pd.DataFrame:
    tables = [
        pd.DataFrame({"protocol": evidence.protocols, "metric": metric}).assign(
            n_seeds=evidence.counts[metric].to_numpy(),
            std=evidence.stds[metric].to_numpy(),
            **_columns(evidence[metric].intervals(), "mean"),
        )
        for metric in evidence.metrics
    ]
    return _by_protocol(tables, ["protocol", "metric", "n_seeds", "std", "mean", *_ENDS])


def effect_table(evidence: Evidence) -> pd.DataFrame:
    known = {protocol: name for name in evidence.protocols if (protocol := parsed(name))}
    rows = []
    for protocol, name in known.items():
        plain = known.get(Protocol.parse(protocol.base))
        if plain and protocol.insertion != "none" and not protocol.interpolates:
            added = ", ".join(dict.fromkeys(protocol.additions))
            rows.append((name, protocol.base, added, protocol.insertion, plain))
    what = ["protocol", "base", "augmentation", "insertion"]
    pairs = pd.DataFrame(rows, columns=[*what, "plain"])
    places = [evidence.protocols.get_indexer(pairs[column]) for column in ("protocol", "plain")]
    tables = [
        pairs[what].assign(metric=m, **_columns(evidence[m].differences(*places), "effect"))
        for m in evidence.metrics
    ]
    return _by_protocol(tables, [*what, "metric", "effect", *_ENDS])


def _columns(intervals: Intervals, centre: str) -> dict[str, np.ndarray]:
    basis = np.where(np.isnan(intervals.mean), "none", intervals.basis)
    return {centre: intervals.mean, "low": intervals.low, "high": intervals.high, "basis": basis}


def _by_protocol(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """The metrics' tables as one, with each protocol's rows together."""
    if not tables:
        return pd.DataFrame(columns=columns)
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def aggregate(results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each protocol and metric: `mean`, `std`, and the 95% interval `low` to `high`.

    `results` has a row for each run. Without `contributions`, only seed noise is counted.
    """
    return interval_table(Evidence(results, contributions))


def augmentation_effects(
    results: pd.DataFrame, contributions: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The `effect` of each augmented protocol against its plain base, with its 95% interval."""
    return effect_table(Evidence(results, contributions))
