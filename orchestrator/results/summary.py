"""The front and the recommendation, as text, HTML or JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evaluation.analysis.advice import cross_fit_limit, latency_in_words, margins_in_words
from evaluation.analysis.aims import DEFAULT_MARGIN, Aims
from evaluation.analysis.evidence import Evidence
from evaluation.analysis.plain_tables import read_results
from evaluation.analysis.recommendation import Judgement
from evaluation.metrics import COSTS, METRICS, OBJECTIVES
from evaluation.wording import cost, plus_minus, share
from orchestrator.results.failures import failures
from orchestrator.results.judgement import judge_output
from orchestrator.results.reader import Output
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


def sweep_summary(judgement: Judgement, steps: pd.DataFrame, setup: Mapping[str, Any]) -> Summary:
    """What ends a run, given the content of sweep.json.

    Balanced accuracy is shown if it tells more than accuracy does, and the worst group if
    there are subgroups.
    """
    means, aimed = judgement.evidence.means, judgement.contest.metrics
    others = [name for name in means if name in OBJECTIVES]
    if "balanced_accuracy" in means and np.allclose(
        means.balanced_accuracy, means.id_accuracy, atol=DEFAULT_MARGIN, equal_nan=True
    ):
        others.remove("balanced_accuracy")
    if "worst_group_accuracy" in means and not setup["backbones"][0].get("subgroups"):
        others.remove("worst_group_accuracy")
    if judgement.evidence.entrants.several:
        others.append("latency_ms")
    shown = [name for name in means if name in aimed or name in others]
    return replace(_summary(judgement, shown), failures=failures(steps))


def describe_front(source: str, as_json: bool, **overrides: Any) -> str:
    """`source` is an output or a plain table, and `overrides` are those of `Aims.overridden`."""
    notes: list[str] = []
    if Path(source).is_file() or source.lower().endswith((".csv", ".parquet")):
        judgement = _judge_table(Path(source), Aims().overridden(**overrides), notes.append)
    else:
        judgement = judge_output(Output(source), **overrides)
    contest = judgement.contest
    if not as_json:
        return _summary(judgement, contest.metrics, notes).text()
    table = judgement.verdicts.table()
    content = {
        "front": list(judgement.evidence.names[table.pareto]),
        "objectives": contest.objectives,
        "require": list(map(str, contest.rules)),
        "margins": dict(zip(contest.objectives, contest.margins.tolist(), strict=True)),
        "recommendation": asdict(judgement.recommendation),
        "protocols": json.loads(table.to_json(orient="records")),
        "warnings": [*notes, *judgement.caveats, *filter(None, [judgement.neglect])],
    }
    return json.dumps(content, indent=2)


def _judge_table(path: Path, aims: Aims, warn: Callable[[str], None]) -> Judgement:
    judgement = Judgement(Evidence(read_results(path, warn)), aims)
    idle = [name for name in judgement.evidence.metrics if name not in judgement.contest.metrics]
    if idle and aims.objectives is None:
        warn(f"Not used unless --objectives names them: {', '.join(idle)}.")
    return judgement


def _summary(judgement: Judgement, metrics: Sequence[str], warnings: Sequence[str] = ()) -> Summary:
    evidence, ranked = judgement.evidence, judgement.verdicts.standings()
    marks = ranked.pareto.map({True: " *", False: ""}).astype(object)
    table = pd.DataFrame({evidence.entrants.noun: ranked.entrant + marks})
    for metric in metrics:
        means, stds = (each[metric][ranked.entrant] for each in (evidence.means, evidence.stds))
        pairs = zip(means, stds, strict=True)
        table[metric] = [cost(metric, m) if metric in COSTS else plus_minus(m, s) for m, s in pairs]
    table["rank"] = ranked["rank"].astype("string").fillna("-")
    key = f"* On the Pareto front of {', '.join(judgement.contest.objectives)}."
    if ranked.front_frequency.notna().all():
        sound = judgement.contest.sound[ranked.index]
        table["front"] = ranked.front_frequency.map(share).astype(object).where(sound, "-")
        key += ' "front" is the chance that it is truly there.'
    table["verdict"] = ranked.verdict + ranked.note
    if evidence.n_seeds.max() > 1:
        key += " ± is the standard deviation over seeds."
    if "latency_ms" in metrics and (latency := latency_in_words(evidence)):
        key += f" {latency}"
    notes = [f"{key} {margins_in_words(judgement.contest)}"] if judgement.contest.objectives else []
    notes += [f"Warning: {note}" for note in (*warnings, *judgement.caveats)]
    advice = judgement.recommendation
    closing = [advice.text]
    if advice.cross_fitted:
        figures = (f"{METRICS[m].title} {value:.3f}" for m, value in advice.cross_fitted.items())
        halves = f"Chosen on half the images, scored on the rest: {', '.join(figures)}."
        closing.append(f"{halves} {cross_fit_limit(evidence)}".strip())
    return Summary(table, notes, closing)
