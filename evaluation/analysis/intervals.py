"""Tables of 95% intervals: of each entrant's means, and of each augmentation's effects."""

import numpy as np
import pandas as pd

from adaptation.methods.protocols import Protocol
from evaluation.analysis.evidence import Evidence, Intervals

_ENDS = ["low", "high", "basis"]


def interval_table(evidence: Evidence) -> pd.DataFrame:
    tables = [
        pd.DataFrame({"metric": metric}, evidence.names).assign(
            n_seeds=evidence.counts[metric],
            std=evidence.stds[metric],
            **_columns(evidence[metric].intervals(), "mean"),
        )
        for metric in evidence.qualities
    ]
    return _by_entrant(evidence, tables, ["metric", "n_seeds", "std", "mean", *_ENDS])


def effect_table(evidence: Evidence) -> pd.DataFrame:
    entrants, rows = evidence.entrants, []
    own = enumerate(zip(entrants.protocols, entrants.backbones, strict=True))
    known = {(protocol, backbone): row for row, (protocol, backbone) in own if protocol}
    known = {pair: row for pair, row in known.items() if evidence.n_seeds.iloc[row]}
    for (protocol, backbone), row in known.items():
        plain = known.get((Protocol.parse(protocol.base), backbone))
        if plain is not None and protocol.insertion != "none" and not protocol.interpolates:
            added = ", ".join(dict.fromkeys(protocol.additions))
            rows.append((protocol.base, added, protocol.insertion, row, plain))
    what = ["base", "augmentation", "insertion"]
    pairs = pd.DataFrame(rows, columns=[*what, "row", "plain"])
    places = [pairs[column].to_numpy(int) for column in ("row", "plain")]
    pairs = pairs[what].set_axis(evidence.names[places[0]])
    tables = [
        pairs.assign(metric=m, **_columns(evidence[m].differences(*places), "effect"))
        for m in evidence.qualities
    ]
    return _by_entrant(evidence, tables, [*what, "metric", "effect", *_ENDS])


def _columns(intervals: Intervals, centre: str) -> dict[str, np.ndarray]:
    basis = np.where(np.isnan(intervals.mean), "none", intervals.basis)
    return {centre: intervals.mean, "low": intervals.low, "high": intervals.high, "basis": basis}


def _by_entrant(evidence: Evidence, tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """The metrics' tables as one, with each entrant's rows together."""
    table = pd.concat(tables) if tables else pd.DataFrame(columns=columns)
    order = np.argsort(evidence.names.get_indexer(table.index), kind="stable")
    return evidence.entrants.described(table.iloc[order])


def aggregate(results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each entrant and metric: `mean`, `std`, and the 95% interval `low` to `high`.

    `results` has a row for each run. Without `contributions`, only seed noise is counted.
    """
    return interval_table(Evidence(results, contributions))


def augmentation_effects(
    results: pd.DataFrame, contributions: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The `effect` of each augmented protocol against its plain base, with its 95% interval."""
    return effect_table(Evidence(results, contributions))
