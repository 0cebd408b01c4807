"""Making a run that was scored on one fold comparable with those that were scored on all.

Folds differ in difficulty by more than candidates do. A probe has been scored on every fold, so the
run counts as that probe's value on all folds, plus its own lead over the probe on its fold.
"""

import pandas as pd

from evaluation.metrics.definitions import FOLDED, offset_column


class FoldOffsets:
    """The offsets that one cross-validated evaluation gives, from its metrics and stored tables."""

    def __init__(
        self, metrics: dict[str, float], contributions: pd.DataFrame, by_fold: pd.DataFrame
    ) -> None:
        self._metrics, self._overall = metrics, contributions
        self._by_fold = by_fold[by_fold.metric.isin(FOLDED)]
        self._values = self._by_fold.groupby(["fold", "metric"]).value.first()

    def columns(self, fold: int) -> dict[str, float]:
        """Return what to add to each metric of a run on this fold, by its column's name."""
        on_fold = self._values[fold].items()
        return {offset_column(name): self._metrics[name] - value for name, value in on_fold}

    def added_to(self, contributions: pd.DataFrame, fold: int) -> pd.DataFrame:
        """Return a run's contributions to its metrics, once their offsets are added."""
        own = self._by_fold[self._by_fold.fold == fold]
        own = own[own.metric.isin(contributions.metric.unique())]
        overall = self._overall[self._overall.metric.isin(own.metric.unique())]
        terms = pd.concat([contributions, overall, own.assign(contribution=-own.contribution)])
        units = terms.groupby(["metric", "unit"], as_index=False)
        return units.agg({"contribution": "sum", "weight": "max"})
