"""The report's tables, and their forms as CSV, Markdown and LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from adaptation.methods.protocols import VAT, Protocol, Stage, base_order
from evaluation.analysis.evidence import parsed
from evaluation.analysis.verdicts import RECOMMENDED
from evaluation.metrics import METRICS
from evaluation.report.style import title
from evaluation.wording import duration, plus_minus, share, to_csv

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "↓": r"$\downarrow$",
    "\n": " ",
}


class Cell(NamedTuple):
    """`place` is 1 for the best of a column and 2 for the second best."""

    text: str
    place: int = 0
    interval: str = ""


@dataclass(frozen=True)
class Table:
    """`rows` are for reading, and `data` holds the same figures as numbers."""

    header: list[str]
    rows: list[list[Cell]]
    data: pd.DataFrame

    def files(self) -> dict[str, str]:
        return {"csv": to_csv(self.data), "md": self._markdown(), "tex": self._latex()}

    def _lines(self, escape: Callable[[str], str], places: dict[int, str]) -> list[list[str]]:
        def written(cell: Cell) -> str:
            text = places.get(cell.place, "%s") % escape(cell.text)
            return f"{text} ({cell.interval})" if cell.interval else text

        return [list(map(written, row)) for row in (list(map(Cell, self.header)), *self.rows)]

    def _markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.splitlines()))

        header, *rows = self._lines(escape, {1: "**%s**", 2: "*%s*"})
        rule = ["---", *["---:"] * (len(header) - 1)]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def _latex(self) -> str:
        def escape(text: str) -> str:
            return text.translate(str.maketrans(_LATEX))

        lines = self._lines(escape, {1: r"\textbf{%s}", 2: r"\underline{%s}"})
        header, *rows = (" & ".join(row) + r" \\" for row in lines)
        opening = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        parts = [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
        return "\n".join(parts)


def scores_table(
    intervals: pd.DataFrame, protocols: Sequence[str], metrics: Sequence[str]
) -> Table:
    """Means with their 95% intervals, for these protocols in this order."""
    rows = [[Cell(name)] for name in protocols]
    data = pd.DataFrame({"protocol": protocols})
    for metric in metrics:
        column = intervals[intervals.metric == metric].set_index("protocol").reindex(protocols)
        places = (column["mean"].round(3) * METRICS[metric].sign).rank(
            method="dense", ascending=False
        )
        figures = column[["mean", "low", "high"]].to_numpy()
        for row, (mean, low, high), place in zip(rows, figures, places, strict=True):
            interval = "" if pd.isna(low) else f"{low:.3f} to {high:.3f}"
            row.append(Cell(plus_minus(mean), int(place) if place <= 2 else 0, interval))
        data[[metric, f"{metric}_low", f"{metric}_high"]] = figures
    return Table(["protocol", *map(title, metrics)], rows, data)


def leaderboard(
    intervals: pd.DataFrame, standings: pd.DataFrame, metrics: Sequence[str], seconds: pd.Series
) -> Table:
    scores = scores_table(intervals, list(standings.protocol), metrics)
    facts = standings[["n_seeds", "rank", "front_frequency", "note"]].assign(
        train_seconds=seconds.reindex(standings.protocol).to_numpy(),
        verdict=standings.verdict,
        chance=standings.chance,
    )
    rows = []
    for (name, *figures), fact in zip(scores.rows, facts.itertuples(), strict=True):
        best, front = (
            Cell("-" if pd.isna(chance) or (fact.note and not chance) else share(chance))
            for chance in (fact.chance, fact.front_frequency)
        )
        verdict = Cell(fact.note or fact.verdict, place=int(fact.verdict == RECOMMENDED))
        rank = Cell("-") if fact.note else Cell(str(fact.rank), place=int(fact.rank == 1))
        time = Cell("-" if pd.isna(fact.train_seconds) else duration(fact.train_seconds))
        rows.append([name, verdict, best, *figures, Cell(str(fact.n_seeds)), rank, front, time])
    header = ["protocol", "verdict", "chance of best", *scores.header[1:]]
    header += ["seeds", "rank", "chance of front", "training"]
    return Table(header, rows, scores.data.join(facts.reset_index(drop=True)))


def paper_rows(names: Sequence[str]) -> list[list[str]]:
    """The protocols that belong in the paper's Tables 1, 2 and 3."""
    known = {p: name for name in names if (p := parsed(name)) and not p.interpolates}
    with_vat = [protocol for protocol in known if VAT in protocol.additions]
    rivals = [
        Protocol((*start, *protocol.stages[1:]))
        for start in ((), (Stage("LP"),))
        for protocol in with_vat
        if len(protocol.stages) > 1
    ]
    plain = [protocol for protocol in known if protocol.insertion == "none"]
    augmented = [protocol for protocol in known if protocol not in (*plain, *with_vat)]
    by_base = sorted(plain + augmented, key=lambda p: base_order(p.methods)) if augmented else []
    tables = plain, by_base, dict.fromkeys([*rivals, *with_vat])
    return [[known[protocol] for protocol in table if protocol in known] for table in tables]


def comparison(means: pd.DataFrame, theirs: pd.DataFrame) -> Table:
    """This sweep's means beside those of another table, for each protocol in that table."""
    metrics = [metric for metric in means if metric in theirs]
    published = theirs.groupby("protocol", sort=False)[metrics].mean()
    data = means.reindex(published.index)[metrics].join(published.add_suffix("_published"))
    rows = [
        [Cell(str(name))]
        + [Cell(f"{plus_minus(row[m])} ({plus_minus(row[f'{m}_published'])})") for m in metrics]
        for name, row in data.iterrows()
    ]
    return Table(["protocol", *map(title, metrics)], rows, data.reset_index())


def by_dataset(details: pd.DataFrame, protocols: Sequence[str]) -> Table | None:
    """Accuracy on each OOD set and AUROC on each anomaly set, which the main metrics average."""
    accuracy = (details.suite == "ood") & (details.metric == "accuracy")
    rows = details[accuracy | (details.metric == "auroc")]
    if rows.empty:
        return None
    measure = rows.metric.map({"accuracy": " accuracy", "auroc": " AUROC"})
    table = rows.assign(column=rows.dataset + measure).sort_values("metric", kind="stable")
    table = table.pivot_table("value", "protocol", "column", sort=False).reindex(protocols)
    cells = [[Cell(name), *(Cell(plus_minus(v)) for v in row)] for name, row in table.iterrows()]
    return Table(["protocol", *table.columns], cells, table.reset_index())
