"""What `run` prints at its end. It fits on a screen, and `pareto` has the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from adaptation.errors import plural
from evaluation.analysis.caveats import lost_runs
from evaluation.analysis.recommendation import Analysis
from evaluation.formatting import format_cost, plus_minus
from evaluation.metrics.definitions import COSTS, METRICS
from orchestrator.results.failures import failures
from orchestrator.results.text import aligned, paragraph

_CANDIDATES, _METRICS = 5, 2


class Ending(NamedTuple):
    """The `answer`, which names the best model and its accuracy, and the `details` below it."""

    answer: str
    details: str


def ending(analysis: Analysis, steps: pd.DataFrame, remarks: Sequence[str]) -> Ending:
    answer = "\n".join(map(paragraph, analysis.sentences or [analysis.reasons]))
    warnings = [analysis.neglect, *lost_runs(analysis.stats), *analysis.data_caveats]
    lines = [*filter(None, remarks), *(f"Warning: {text}" for text in warnings if text)]
    parts = [_leaders(analysis), "\n".join(map(paragraph, lines)), "\n".join(failures(steps))]
    return Ending(answer, "\n\n".join(part.strip("\n") for part in parts if part))


def _leaders(analysis: Analysis) -> str:
    """Return the best few candidates, on the first few metrics that decide among them."""
    stats, ranked = analysis.stats, analysis.verdicts.leaderboard()
    ranked = ranked[stats.n_seeds.to_numpy()[ranked.index] > 0]
    if ranked.empty or analysis.withheld:
        return ""
    shown = ranked.head(_CANDIDATES)
    reported = "balanced_test_accuracy" if analysis.comparison.balanced else "test_accuracy"
    first, others = analysis.comparison.metrics[:1], analysis.comparison.metrics[1:]
    metrics = [name for name in (*first, reported, *others) if name in stats.metrics][:_METRICS]
    if stats.candidates.several and "latency_ms" in stats.metrics:
        metrics.append("latency_ms")
    table = pd.DataFrame({stats.candidates.noun: shown.candidate})
    for metric in metrics:
        means = stats[metric].means[shown.index]
        table[METRICS[metric].title] = [
            format_cost(metric, m) if metric in COSTS else plus_minus(m) for m in means
        ]
    table["verdict"] = shown.verdict + shown.note
    rest = len(ranked) - len(shown)
    return aligned(table) + f"\nand {plural(rest, f'other {stats.candidates.noun}')}" * bool(rest)
