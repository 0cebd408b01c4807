"""Tables that break a metric down by set, by cell and by anomaly score."""

from collections.abc import Sequence

import pandas as pd

from adaptation.settings import ANOMALY_SCORES
from evaluation.analysis.candidates import Candidates
from evaluation.formatting import plus_minus
from evaluation.report.tables import Cell, Table

CANDIDATES_SHOWN, CELLS_SHOWN = 6, 40
# Each column's suite and metric in details.parquet, without the score's name as a suffix.
_OF_A_SCORE = {
    "AUROC against test images": ("anomaly", "auroc"),
    "AUROC against OOD images": ("anomaly", "auroc_shifted"),
    "anomalies flagged": ("anomaly", "flagged"),
    "test images flagged ↓": ("id", "flagged"),
    "OOD images flagged ↓": ("ood", "flagged"),
}


def _cells(values: pd.Series) -> list[Cell]:
    return [Cell(plus_minus(value)) for value in values]


def by_dataset(candidates: Candidates, details: pd.DataFrame, names: Sequence[str]) -> Table | None:
    """Return accuracy on each OOD set and AUROC on each anomaly set, or None if there are none."""
    accuracy = (details.suite == "ood") & (details.metric == "accuracy")
    rows = details[accuracy | (details.metric == "auroc")]
    if rows.empty:
        return None
    measure = rows.metric.map({"accuracy": " accuracy", "auroc": " AUROC"})
    table = rows.assign(column=rows.dataset + measure).sort_values("metric", kind="stable")
    table = table.pivot_table("value", "candidate", "column", sort=False).reindex(names)
    cells = [[Cell(name), *_cells(row)] for name, row in table.iterrows()]
    return Table([candidates.noun, *table.columns], cells, candidates.described(table))


def by_cell(details: pd.DataFrame, names: Sequence[str]) -> Table | None:
    """Return accuracy by cell, with the test set first and the leader's worst cells on top."""
    rows = details[details.metric == "subgroup_accuracy"]
    keys = ["dataset", "class_name", *(["subgroup"] if len(rows) else [])]
    if not (rows.suite == "id").any():
        rows = pd.concat([details[(details.suite == "id") & (details.metric == "recall")], rows])
    if rows.empty:
        return None
    names = [name for name in names if name in set(rows.candidate)]
    cells = rows.fillna({"subgroup": ""}).groupby(["suite", *keys, "n", "candidate"]).value.mean()
    table = cells.unstack()[names].sort_values(["suite", "dataset", names[0]]).reset_index()
    header = [*["set", "class", "subgroup"][: len(keys)], "images"]
    shown, places = names[:CANDIDATES_SHOWN], table[[*keys, "n"]].astype(str).to_numpy()
    lines = [
        [*map(Cell, place), *_cells(row[shown])]
        for place, (_, row) in zip(places[:CELLS_SHOWN], table.iterrows(), strict=False)
    ]
    return Table([*header, *shown], lines, table.drop(columns="suite"))


def by_score(
    candidates: Candidates, details: pd.DataFrame, names: Sequence[str], own: str
) -> Table | None:
    """Return a row for each candidate and anomaly score. `own` is the sweep's score."""
    if not (details.suite != "id")[details.metric == f"flagged_{own}"].any():
        return None
    means = details.groupby(["candidate", "suite", "metric"]).value.mean()
    found = {
        (name, score): {
            column: means.get((name, suite, f"{metric}_{score}"))
            for column, (suite, metric) in _OF_A_SCORE.items()
        }
        for name in names
        for score in ANOMALY_SCORES
        if (name, "id", f"flagged_{score}") in means
    }
    table = pd.DataFrame.from_dict(found, "index", float).dropna(axis="columns", how="all")
    shown = table.index.unique(0)[:CANDIDATES_SHOWN]
    lines = [
        [Cell(name), Cell(score, place=int(score == own)), *_cells(row)]
        for (name, score), row in table.iterrows()
        if name in shown
    ]
    data = candidates.described(table.rename_axis([None, "score"]).reset_index("score"))
    return Table([candidates.noun, "score", *table.columns], lines, data)
