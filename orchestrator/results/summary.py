"""The front and the recommendation, as text or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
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


def closing_summary(output: Output) -> str:
    """The text that ends a run."""
    contest = Contest(_evidence(output), None)
    shown = [metric for metric in contest.evidence.metrics if metric in OBJECTIVES]
    return "\n".join([_front_text(contest, shown), *failures(output.table("steps"))])


def describe_front(
    source: str, objectives: Sequence[str] | None, require: Sequence[str], as_json: bool
) -> str:
    is_table = Path(source).is_file() or source.lower().endswith((".csv", ".parquet"))
    evidence = Evidence(read_results(Path(source))) if is_table else _evidence(Output(source))
    contest = Contest(evidence, objectives, require)
    if not as_json:
        return _front_text(contest, contest.metrics)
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


def _front_text(contest: Contest, metrics: Sequence[str]) -> str:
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
    lines = [*notes, "", *closing, ""]
    return "\n".join(["", aligned(table), "", *map(paragraph, lines)])
