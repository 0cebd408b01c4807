"""Warnings from the recall of each class, which overall accuracy can hide."""

from collections.abc import Sequence

import pandas as pd

from adaptation.errors import first_few, plural
from evaluation.analysis.candidates import Candidates

_NEGLECT = 0.1  # A recall up to this is "almost never".
FEW = 10  # With fewer images, even a perfect recall might be 0.7.
_FEWEST_GROUPS = 5  # With fewer, even a perfect accuracy might be a coin's.


def too_little_to_measure(groups: int, images: int) -> str:
    """Return a sentence if grouping has left a test set too few groups for any figure, or ""."""
    if groups >= min(_FEWEST_GROUPS, images):
        return ""
    return (
        f"The {images:,} held-out images form only {plural(groups, 'group')}, which is too little "
        f"to measure a model with, so no figure is given. That takes {_FEWEST_GROUPS} groups: add "
        "images of other objects or patients."
    )


class ClassRecalls:
    """Each run's recall of each of the `classes` on its held-out images, from details.parquet."""

    def __init__(self, details: pd.DataFrame, classes: Sequence[str]) -> None:
        self._rows = details[(details.suite == "id") & (details.metric == "recall")]
        self._counts = self._rows.groupby("class_name").n.max().reindex(classes, fill_value=0)
        groups = details[(details.suite == "id") & (details.metric == "groups")]
        self._noun = "groups" if len(groups) else "images"
        own = groups.groupby("class_name").value.max().reindex(classes)
        self._independent = own.fillna(self._counts).astype(int)

    @property
    def class_sizes(self) -> list[int]:
        return self._counts.tolist()

    def too_little(self, groups: int) -> str:
        """Return `too_little_to_measure` for the test set, given its number of groups."""
        grouped = self._noun == "groups"
        return too_little_to_measure(groups, self._counts.sum()) if grouped else ""

    def neglected(self, candidates: Candidates, row: int) -> str | None:
        """Return a warning if any seed of the candidate at `row` nearly always misses a class."""
        rows = self._rows[candidates.rows_of(self._rows) == row]
        recalls = rows.groupby("class_name").value.agg(["min", "max"]).sort_values("min")
        if (recalls := recalls[recalls["min"] <= _NEGLECT]).empty:
            return None

        def found(name: str) -> str:
            images = int(self._counts[name])
            ends = dict.fromkeys(str(round(recall * images)) for recall in recalls.loc[name])
            by_seed = ", by seed" if len(ends) > 1 else ""
            return f'"{name}" ({" to ".join(ends)} of {plural(images, "held-out image")}{by_seed})'

        often = "almost never" if recalls["max"].any() else "never"
        classes = first_few(list(map(found, recalls.index)), 10)
        return (
            f"{candidates.names[row]} {often} predicts the right class for {classes}. More "
            "training images of such a class would help most."
        )

    def scarce(self) -> list[str]:
        """Return a warning, in a list, if some classes have too few groups to judge."""
        few = self._independent[self._independent < FEW].sort_values(kind="stable")
        if self._rows.empty or few.empty:
            return []
        names = first_few([f'"{name}" ({count})' for name, count in few.items()], 10)
        return [f"Too few held-out {self._noun} to judge {names}. Give each class {FEW} or more."]
