"""The front and the recommendation, as text, HTML or JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from pathlib import Path

import pandas as pd

from evaluation.analysis.caveats import caveats
from evaluation.analysis.intervals import Evidence
from evaluation.analysis.pareto import Contest
from evaluation.analysis.plain_tables import read_results
from evaluation.analysis.recommendation import decide, standings
from evaluation.metrics import METRICS, OBJECTIVES
from evaluation.wording import plus_minus
from orchestrator.results.reader import Output
from orchestrator.results.status import failures
from orchestrator.results.text import aligned, paragraph


@dataclass(frozen=True)
class Summary:
    """The standings as text, with the `notes` that explain them and the `advice` that follows."""

    table: pd.DataFrame
    notes: list[str]
    advice: list[str]
    failures: Sequence[str] = ()

    def text(self) -> str:
        lines = [*self.notes, "", *self.advice, ""]
        return "\n".join(["", aligned(self.table), "", *map(paragraph, lines), *self.failures])

    def html(self) -> str:
        advice = (f"<p><b>{escape(line)}</b></p>" for line in self.advice[:1])
        rest = (
            f"<p>{escape(line)}</p>" for line in (*self.notes, *self.advice[1:], *self.failures)
        )
        return "\n".join([*advice, self.table.to_html(index=False, border=0), *rest])


def sweep_summary(
    results: pd.DataFrame, contributions: pd.DataFrame, steps: pd.DataFrame
) -> Summary:
    """What ends a run."""
    contest = Contest(Evidence(results, contributions), None)
    shown = [metric for metric in contest.evidence.metrics if metric in OBJECTIVES]
    return replace(_summary(contest, shown), failures=failures(steps))


def describe_front(
    source: str, objectives: Sequence[str] | None, require: Sequence[str], as_json: bool
) -> str:
    is_table = Path(source).is_file() or source.lower().endswith((".csv", ".parquet"))
    evidence = Evidence(read_results(Path(source))) if is_table else _evidence(Output(source))
    contest = Contest(evidence, objectives, require)
    if not as_json:
        return _summary(contest, contest.metrics).text()
    table = contest.table()
    content = {
        "front": list(table.protocol[table.pareto]),
        "objectives": contest.objectives,
        "recommendation": asdict(decide(contest)),
        "protocols": json.loads(table.to_json(orient="records")),
        "warnings": caveats(evidence),
    }
    return json.dumps(content, indent=2)


def _evidence(output: Output) -> Evidence:
    return Evidence(output.table("results"), output.table("contributions"))


def _summary(contest: Contest, metrics: Sequence[str]) -> Summary:
    evidence, advice, ranked = contest.evidence, decide(contest), standings(contest)
    table = pd.DataFrame({"protocol": ranked.protocol + ranked.pareto.map({True: " *", False: ""})})
    for metric in metrics:
        means, stds = evidence.means[metric], evidence.stds[metric]
        table[metric] = [plus_minus(means[name], stds[name]) for name in ranked.protocol]
    table["rank"] = ranked.note.where(ranked.note != "", ranked["rank"].astype(str))
    key = f"* On the Pareto front of {', '.join(contest.objectives)}."
    if ranked.front_frequency.notna().all():
        table["front"] = ranked.front_frequency.map("{:.0%}".format)
        key += ' "front" is how often a protocol stays on it under resampling.'
    if evidence.n_seeds.max() > 1:
        key += " ± is the standard deviation over seeds."
    notes = [key] if metrics else []
    notes += [f"Warning: {note}" for note in caveats(evidence)]
    closing = [advice.text]
    if advice.cross_fitted:
        figures = (f"{METRICS[m].title} {value:.3f}" for m, value in advice.cross_fitted.items())
        closing.append(f"Chosen on half the images, scored on the rest: {', '.join(figures)}.")
    return Summary(table, notes, closing)
