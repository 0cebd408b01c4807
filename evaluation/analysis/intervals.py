"""Means and 95% intervals that count the noise of both seeds and test images.

A metric is a sum of contributions, one for each unit (a source image or its group), so its image
variance is their sum of squares. That and the seed variance are added, and Student's t takes
Satterthwaite's degrees of freedom. Differences pair the images, but not the seeds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from adaptation.errors import InputError
from adaptation.methods.protocols import Protocol
from evaluation.metrics import METRICS

_BASES = {
    (True, True): "seeds and images",
    (True, False): "seeds only",
    (False, True): "images only",
    (False, False): "none",
}


class Interval(NamedTuple):
    """`basis` says which noise the interval counts. With "none", its ends are NaN."""

    mean: float
    low: float
    high: float
    basis: str


class Evidence:
    """What the complete runs say of each protocol and metric, and how surely."""

    def __init__(self, results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> None:
        if "protocol" not in results:
            raise InputError('the table needs a column named "protocol".')
        self.results = results = results.assign(status=results.get("status", "complete"))
        self.protocols = pd.Index(results.protocol.unique(), name="protocol")
        complete = results[results.status == "complete"]
        self.metrics = [
            name for name in METRICS if name in complete and complete[name].notna().any()
        ]
        grouped = complete[self.metrics].astype(float).groupby(complete.protocol)
        self.means = grouped.mean().reindex(self.protocols)
        self.stds = grouped.std().reindex(self.protocols)
        self.counts = grouped.count().reindex(self.protocols, fill_value=0)
        self.n_seeds = grouped.size().reindex(self.protocols, fill_value=0)

        # For each metric, (protocols, its units); and where those are among all units.
        self.moves = {metric: np.zeros((len(self.protocols), 0)) for metric in self.metrics}
        self.units = {metric: np.zeros(0, int) for metric in self.metrics}
        if contributions is not None and len(contributions):
            rows = self.protocols.get_indexer(contributions.protocol)
            units, values = pd.factorize(contributions.unit)[0], contributions.contribution
            for metric in self.metrics:
                own = (contributions.metric == metric).to_numpy() & (rows >= 0)
                self.units[metric], columns = np.unique(units[own], return_inverse=True)
                self.moves[metric] = np.zeros((len(self.protocols), len(self.units[metric])))
                self.moves[metric][rows[own], columns] = values[own]

    def interval(self, metric: str, protocol: str, minus: str | None = None) -> Interval:
        """A protocol's mean, or its difference from another's."""
        names = [protocol] if minus is None else [protocol, minus]
        signs, rows = np.array([1, -1][: len(names)]), [self.protocols.get_loc(n) for n in names]
        mean = float(signs @ self.means[metric].to_numpy()[rows])
        counts, stds = self.counts[metric].to_numpy()[rows], self.stds[metric].to_numpy()[rows]
        parts = [(std**2 / n, n - 1) for std, n in zip(stds, counts, strict=True) if n > 1]
        moves = signs @ self.moves[metric][rows]
        basis = _BASES[len(parts) == len(names), len(moves) > 1]
        if len(moves) > 1:
            parts.append((moves @ moves * len(moves) / (len(moves) - 1), len(moves) - 1))
        if basis == "none" or np.isnan(mean):
            return Interval(mean, np.nan, np.nan, "none")
        variance, spread = sum(v for v, _ in parts), sum(v**2 / freedom for v, freedom in parts)
        half = stdtrit(variance**2 / spread, 0.975) * np.sqrt(variance) if spread else 0.0
        return Interval(mean, mean - float(half), mean + float(half), basis)

    def image_noise(self, metrics: Sequence[str], multipliers: np.ndarray) -> np.ndarray:
        """Shifts (draws, protocols, metrics) of the means, for multipliers (draws, units)."""
        return np.stack([multipliers[:, self.units[m]] @ self.moves[m].T for m in metrics], -1)

    def seed_noise(
        self, metrics: Sequence[str], draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        counts = self.counts[metrics].to_numpy().clip(min=2)
        errors = np.nan_to_num(self.stds[metrics].to_numpy()) / np.sqrt(counts)
        return errors * rng.standard_t(counts - 1, (draws, *counts.shape))

    @property
    def unit_count(self) -> int:
        return max((units.max(initial=-1) + 1 for units in self.units.values()), default=0)

    def intervals(self) -> pd.DataFrame:
        rows = (
            (
                name,
                metric,
                self.counts[metric][name],
                self.stds[metric][name],
                *self.interval(metric, name),
            )
            for name in self.protocols
            for metric in self.metrics
        )
        return pd.DataFrame(
            rows, columns=["protocol", "metric", "n_seeds", "std", *Interval._fields]
        )

    def effects(self) -> pd.DataFrame:
        known = {protocol: name for name in self.protocols if (protocol := parsed(name))}
        rows = []
        for protocol, name in known.items():
            plain = known.get(Protocol.parse(protocol.base))
            if plain and protocol.insertion != "none" and not protocol.interpolates:
                added = ", ".join(dict.fromkeys(protocol.additions))
                what = name, protocol.base, added, protocol.insertion
                rows += [(*what, m, *self.interval(m, name, plain)) for m in self.metrics]
        columns = ["protocol", "base", "augmentation", "insertion", "metric", "effect"]
        return pd.DataFrame(rows, columns=[*columns, *Interval._fields[1:]])


def parsed(name: str) -> Protocol | None:
    """The protocol of that name. A plain table may name its rows as it likes."""
    try:
        return Protocol.parse(str(name))
    except InputError:
        return None


def aggregate(results: pd.DataFrame, contributions: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each protocol and metric: `mean`, `std`, and the 95% interval `low` to `high`.

    `results` has a row for each run. Without `contributions`, only seed noise is counted.
    """
    return Evidence(results, contributions).intervals()


def augmentation_effects(
    results: pd.DataFrame, contributions: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The `effect` of each augmented protocol against its plain base, with its 95% interval."""
    return Evidence(results, contributions).effects()
