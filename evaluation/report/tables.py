"""The report's tables, and their forms as CSV, Markdown and LaTeX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import pandas as pd

from adaptation.methods.protocols import VAT, Protocol, Stage, base_order
from evaluation.analysis.candidates import Candidates, parsed
from evaluation.analysis.statistics import RunStats
from evaluation.analysis.verdicts import RECOMMENDED
from evaluation.formatting import (
    format_chance,
    format_cost,
    format_duration,
    one_line,
    plus_minus,
    to_csv,
    to_markdown,
)
from evaluation.metrics.definitions import COSTS, METRICS
from evaluation.report.style import title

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
    """One cell of a table. `place` is 1 for the best of its column, and 2 for the second best."""

    text: str
    place: int = 0
    interval: str = ""


@dataclass(frozen=True)
class Table:
    """A table of the report. `rows` are formatted for reading, and `data` has the raw numbers."""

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
        header, *rows = self._lines(to_markdown, {1: "**%s**", 2: "*%s*"})
        rule = ["---", *["---:"] * (len(header) - 1)]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def _latex(self) -> str:
        def escape(text: str) -> str:
            return one_line(text).translate(str.maketrans(_LATEX))

        lines = self._lines(escape, {1: r"\textbf{%s}", 2: r"\underline{%s}"})
        header, *rows = (" & ".join(row) + r" \\" for row in lines)
        opening = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        parts = [opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
        return "\n".join(parts)


def scores_table(
    candidates: Candidates, intervals: pd.DataFrame, names: Sequence[str], metrics: Sequence[str]
) -> Table:
    """Return the means and 95% intervals of the candidates in `names`, in that order."""
    rows, data = [[Cell(name)] for name in names], pd.DataFrame(index=pd.Index(names))
    for metric in metrics:
        column = intervals[intervals.metric == metric].set_index("candidate").reindex(names)
        places = (column["mean"].round(3) * METRICS[metric].sign).rank(
            method="dense", ascending=False
        )
        values = column[["mean", "low", "high"]].to_numpy()
        for row, (mean, low, high), place in zip(rows, values, places, strict=True):
            interval = "" if pd.isna(low) else f"{low:.3f} to {high:.3f}"
            row.append(Cell(plus_minus(mean), int(place) if place <= 2 else 0, interval))
        data[[metric, f"{metric}_low", f"{metric}_high"]] = values
    return Table([candidates.noun, *map(title, metrics)], rows, candidates.described(data))


def leaderboard(
    stats: RunStats, intervals: pd.DataFrame, ranked: pd.DataFrame, metrics: Sequence[str]
) -> Table:
    names, costs = list(ranked.candidate), [name for name in COSTS if name in stats.metrics]
    scores = scores_table(stats.candidates, intervals, names, metrics)
    seconds = stats.results.groupby("candidate").train_seconds.mean()
    facts = ranked[["n_seeds", "rank", "front_frequency", "note"]].assign(
        train_seconds=seconds.reindex(names).to_numpy(),
        verdict=ranked.verdict,
        **{name: stats.means[name][names].to_numpy() for name in costs},
    )
    rows = []
    for (name, *values), fact in zip(scores.rows, facts.itertuples(), strict=True):
        unknown = pd.isna(fact.front_frequency) or (fact.note and not fact.front_frequency)
        front = Cell("-" if unknown else format_chance(fact.front_frequency))
        verdict = Cell(fact.note or fact.verdict, place=int(fact.verdict == RECOMMENDED))
        rank = Cell("-") if fact.note else Cell(str(fact.rank), place=int(fact.rank == 1))
        time = Cell("-" if pd.isna(fact.train_seconds) else format_duration(fact.train_seconds))
        values += [Cell(format_cost(metric, getattr(fact, metric))) for metric in costs]
        rows.append([name, verdict, *values, Cell(str(fact.n_seeds)), rank, front, time])
    header = [scores.header[0], "verdict", *scores.header[1:], *map(title, costs)]
    header += ["seeds", "rank", "on front", "training"]
    data = scores.data.join(facts.reset_index(drop=True))
    return Table(header, rows, data[sorted(data, key=lambda column: column == "backbone")])


def paper_rows(means: pd.DataFrame) -> list[list[str]]:
    """Return the candidates that belong in the paper's Tables 1, 2 and 3, backbone by backbone."""
    each = [_paper_rows(rows) for _, rows in means.groupby("backbone", sort=False)]
    return [list(chain(*table)) for table in zip(*each, strict=True)]


def _paper_rows(means: pd.DataFrame) -> list[list[str]]:
    pairs = zip(map(parsed, means.protocol), means.candidate, strict=True)
    known = {protocol: name for protocol, name in pairs if protocol and not protocol.interpolates}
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


def beside_published(stats: RunStats, theirs: pd.DataFrame) -> Table:
    """Return this sweep's means beside those of another table, for each candidate in that table.

    A table of one backbone is compared with each of this sweep's backbones.
    """
    metrics = [metric for metric in stats.quality_metrics if metric in theirs]
    keys = ["protocol", "backbone"] if Candidates(theirs).several else ["protocol"]
    published = theirs.groupby(keys, sort=False)[metrics].mean().add_suffix("_published")
    ours = stats.candidates.described(stats.means[metrics])
    data = published.reset_index().merge(ours, "left", keys)
    data = data[["protocol", *metrics, *published, "backbone"]]
    candidates = Candidates(data) if len(keys) > 1 else stats.candidates
    rows = [
        [Cell(name)]
        + [Cell(f"{plus_minus(row[m])} ({plus_minus(row[f'{m}_published'])})") for m in metrics]
        for name, (_, row) in zip(candidates.names_in(data), data.iterrows(), strict=True)
    ]
    return Table([candidates.noun, *map(title, metrics)], rows, data)
