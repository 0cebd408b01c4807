"""From a sweep's output to what the user reads: the front, the recommendation and the report."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from evaluation.metrics import METRICS, OBJECTIVES
from evaluation.pareto import Contest
from evaluation.published import PAPER, PAPER_CAVEATS, read_results
from evaluation.recommendation import decide, standings
from evaluation.uncertainty import Evidence
from evaluation.wording import caveats, plus_minus
from orchestrator.location import Location
from orchestrator.output import Output
from orchestrator.status import failures
from orchestrator.terminal import aligned, paragraph

_REPORT_FILES = "store/report.json"


def conclude(location: Location) -> str:
    """Write the report, and return the summary that ends a run."""
    output = Output(location.address)
    write_report(output, None)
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


def write_report(output: Output, compare: str | None) -> None:
    from evaluation.report.page import Findings, build_report

    published, notes = None, []
    if compare == "paper":
        published, notes = read_results(PAPER), PAPER_CAVEATS
    elif compare:
        published = read_results(Path(compare))
    names = ("results", "contributions", "details", "reliability", "search", "history")
    findings = Findings(**{name: output.table(name) for name in names}, setup=output.setup)
    made = build_report(findings, published, notes)
    with suppress(FileNotFoundError, ValueError):  # What the user put beside these files stays.
        for stale in set(json.loads(output.location.read(_REPORT_FILES))) - set(made):
            output.location.remove(stale)
    for name, content in {_REPORT_FILES: json.dumps(list(made)).encode(), **made}.items():
        output.location.write(name, content)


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
