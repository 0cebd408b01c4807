"""Tables of 95% intervals for each candidate's means and each augmentation's effects."""

import numpy as np
import pandas as pd

from adaptation.methods.protocols import Protocol
from evaluation.analysis.statistics import Intervals, RunStats

_ENDS = ["low", "high", "basis"]


def interval_table(stats: RunStats) -> pd.DataFrame:
    tables = [
        pd.DataFrame({"metric": metric}, stats.names).assign(
            n_seeds=stats.counts[metric],
            std=stats.stds[metric],
            **_columns(stats[metric].intervals(), "mean"),
        )
        for metric in stats.quality_metrics
    ]
    return _by_candidate(stats, tables, ["metric", "n_seeds", "std", "mean", *_ENDS])


def effect_table(stats: RunStats) -> pd.DataFrame:
    candidates, rows = stats.candidates, []
    own = enumerate(zip(candidates.protocols, candidates.backbones, strict=True))
    known = {(protocol, backbone): row for row, (protocol, backbone) in own if protocol}
    known = {pair: row for pair, row in known.items() if stats.n_seeds.iloc[row]}
    for (protocol, backbone), row in known.items():
        plain = known.get((Protocol.parse(protocol.base), backbone))
        if plain is not None and protocol.insertion != "none" and not protocol.interpolates:
            added = ", ".join(dict.fromkeys(protocol.additions))
            rows.append((protocol.base, added, protocol.insertion, row, plain))
    what = ["base", "augmentation", "insertion"]
    pairs = pd.DataFrame(rows, columns=[*what, "row", "plain"])
    positions = [pairs[column].to_numpy(int) for column in ("row", "plain")]
    pairs = pairs[what].set_axis(stats.names[positions[0]])
    tables = [
        pairs.assign(metric=m, **_columns(stats[m].differences(*positions), "effect"))
        for m in stats.quality_metrics
    ]
    return _by_candidate(stats, tables, [*what, "metric", "effect", *_ENDS])


def _columns(intervals: Intervals, centre: str) -> dict[str, np.ndarray]:
    basis = np.where(np.isnan(intervals.mean), "none", intervals.basis)
    return {centre: intervals.mean, "low": intervals.low, "high": intervals.high, "basis": basis}


def _by_candidate(stats: RunStats, tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """Concatenate the metrics' tables, with each candidate's rows together."""
    table = pd.concat(tables) if tables else pd.DataFrame(columns=columns)
    order = np.argsort(stats.names.get_indexer(table.index), kind="stable")
    return stats.candidates.described(table.iloc[order])


def aggregate(results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return each candidate's `mean`, `std` and 95% interval, `low` to `high`, for each metric.

    `results` has a row for each run. Without `contributions`, only seed noise is counted.
    """
    return interval_table(RunStats(results, contributions))


def augmentation_effects(
    results: pd.DataFrame, contributions: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return each augmented protocol's `effect` against its plain base, with a 95% interval."""
    return effect_table(RunStats(results, contributions))
