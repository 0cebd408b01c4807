"""The front and the recommendation, as text, HTML or JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evaluation.analysis.advice import folds_in_words, latency_in_words, margins_in_words
from evaluation.analysis.plain_tables import read_results
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.recommendation import Analysis
from evaluation.analysis.statistics import RunStats
from evaluation.formatting import format_chance, format_cost, plus_minus
from evaluation.metrics.definitions import COSTS, OBJECTIVES, without_replaced
from orchestrator.results.analysis import analyse_output
from orchestrator.results.failures import failures
from orchestrator.results.reader import Output
from orchestrator.results.text import aligned, paragraph


@dataclass(frozen=True)
class Summary:
    """The `advice`, whose first paragraph is the answer, above a leaderboard and its `notes`."""

    table: pd.DataFrame
    notes: list[str]
    advice: list[str]
    failures: Sequence[str] = ()

    def text(self) -> str:
        above = (f"\n{paragraph(line)}" for line in self.advice)
        below = [*map(paragraph, self.notes), "", *self.failures]
        return "\n".join([*above, "", aligned(self.table), "", *below])

    def html(self) -> str:
        answer, *reasons = map(escape, self.advice)
        above = [f"<p><b>{answer}</b></p>", *(f"<p>{line}</p>" for line in reasons)]
        below = (f"<p>{escape(line)}</p>" for line in (*self.notes, *self.failures))
        return "\n".join([*above, self.table.to_html(index=False, border=0), *below])


def sweep_summary(analysis: Analysis, steps: pd.DataFrame, manifest: Mapping[str, Any]) -> Summary:
    """Return the recommendation and the whole leaderboard. `manifest` is the content of sweep.json.

    Balanced accuracy is shown if it differs from accuracy, and worst-group accuracy if there are
    subgroups.
    """
    means, compared = analysis.stats.means, analysis.comparison.metrics
    others = without_replaced([name for name in means if name in OBJECTIVES], by=compared)
    if "balanced_accuracy" in means and np.allclose(
        means.balanced_accuracy, means.id_accuracy, atol=0.01, equal_nan=True
    ):
        others.remove("balanced_accuracy")
    if "worst_group_accuracy" in means and not manifest["backbones"][0]["subgroups"]:
        others.remove("worst_group_accuracy")
    others.append("balanced_test_accuracy" if analysis.comparison.balanced else "test_accuracy")
    if analysis.stats.candidates.several:
        others.append("latency_ms")
    shown = [name for name in means if name in compared or name in others]
    return replace(_summary(analysis, shown), failures=failures(steps))


def describe_front(source: Output | Path, as_json: bool, **overrides: Any) -> str:
    """Return what `pareto` prints for an output or a table file.

    `overrides` go to `Preferences.overridden`.
    """
    notes: list[str] = []
    if isinstance(source, Path):
        analysis = _analyse_table(source, Preferences().overridden(**overrides), notes.append)
    else:
        analysis = analyse_output(source, **overrides)
    comparison = analysis.comparison
    if not as_json:
        return _summary(analysis, comparison.metrics, notes).text()
    table = analysis.verdicts.table()
    content = {
        "front": list(analysis.stats.names[table.pareto]),
        "objectives": comparison.objectives,
        "require": list(map(str, comparison.constraints)),
        "margins": dict(zip(comparison.objectives, comparison.margins.tolist(), strict=True)),
        "recommendation": asdict(analysis.recommendation),
        "protocols": json.loads(table.to_json(orient="records")),
        "warnings": [*notes, *analysis.caveats, *filter(None, [analysis.neglect])],
    }
    return json.dumps(content, indent=2)


def _analyse_table(path: Path, preferences: Preferences, warn: Callable[[str], None]) -> Analysis:
    analysis = Analysis(RunStats(read_results(path, warn)), preferences)
    idle = [name for name in analysis.stats.metrics if name not in analysis.comparison.metrics]
    if idle and preferences.objectives is None:
        warn(f"Not used unless --objectives names them: {', '.join(idle)}.")
    return analysis


def _summary(analysis: Analysis, metrics: Sequence[str], warnings: Sequence[str] = ()) -> Summary:
    stats, ranked = analysis.stats, analysis.verdicts.leaderboard()
    if analysis.withheld:
        names = pd.DataFrame({stats.candidates.noun: ranked.candidate})
        return Summary(names, list(warnings), [analysis.recommendation.text])
    marks = ranked.pareto.map({True: " *", False: ""}).astype(object)
    table = pd.DataFrame({stats.candidates.noun: ranked.candidate + marks})
    for metric in metrics:
        intervals = stats[metric].intervals()
        half_widths = (intervals.high - intervals.low) / 2
        pairs = zip(intervals.mean[ranked.index], half_widths[ranked.index], strict=True)
        table[metric] = [
            format_cost(metric, m) if metric in COSTS else plus_minus(m, s) for m, s in pairs
        ]
    table["rank"] = ranked["rank"].astype("string").fillna("-")
    key = f"* On the Pareto front of {', '.join(analysis.comparison.objectives)}."
    if ranked.front_frequency.notna().all():
        comparable = analysis.comparison.comparable[ranked.index]
        chances = ranked.front_frequency.map(format_chance)
        table["front"] = chances.astype(object).where(comparable, "-")
        key += ' "front" is how often it stays there when the noise is drawn again.'
    table["verdict"] = ranked.verdict + ranked.note
    if any(table[metric].str.contains("±").any() for metric in metrics if len(table)):
        key += " ± is half of the 95% interval."
    key += f" {folds_in_words(stats)}".rstrip()
    if "latency_ms" in metrics and (latency := latency_in_words(stats)):
        key += f" {latency}"
    notes = (
        [f"{key} {margins_in_words(analysis.comparison)}"] if analysis.comparison.objectives else []
    )
    notes += [f"Warning: {note}" for note in (*warnings, *analysis.caveats)]
    return Summary(table, notes, list(filter(None, [analysis.headline, analysis.reasons])))
