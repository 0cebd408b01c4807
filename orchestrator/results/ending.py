"""What `run` prints at its end. It fits on a screen, and `pareto` has the rest."""

from typing import NamedTuple

import pandas as pd

from adaptation.errors import plural
from evaluation.analysis.caveats import lost_runs
from evaluation.analysis.recommendation import Analysis
from evaluation.formatting import format_cost, plus_minus
from evaluation.metrics.definitions import COSTS, METRICS
from orchestrator.results.failures import failures
from orchestrator.results.text import aligned, paragraph

_MOST_CANDIDATES, _MOST_METRICS = 5, 2


class Ending(NamedTuple):
    """The `answer`, which names the best model and its accuracy, and the `details` below it."""

    answer: str
    details: str


def ending(analysis: Analysis, steps: pd.DataFrame, change: str) -> Ending:
    """Return the summary. `change` compares the results with the earlier ones, or is empty."""
    answer = "\n".join(map(paragraph, analysis.sentences or [analysis.reasons]))
    warnings = [analysis.neglect, *lost_runs(analysis.stats), *analysis.data_caveats]
    lines = filter(None, [change, *(f"Warning: {text}" for text in warnings if text)])
    parts = [_leaders(analysis), "\n".join(map(paragraph, lines)), "\n".join(failures(steps))]
    return Ending(answer, "\n\n".join(part.strip("\n") for part in parts if part))


def _leaders(analysis: Analysis) -> str:
    """Return the best few candidates, on the first few metrics that decide among them."""
    stats, ranked = analysis.stats, analysis.verdicts.leaderboard()
    ranked = ranked[stats.n_seeds.to_numpy()[ranked.index] > 0]
    if ranked.empty or analysis.withheld:
        return ""
    shown = ranked.head(_MOST_CANDIDATES)
    reported = "balanced_test_accuracy" if analysis.comparison.balanced else "test_accuracy"
    first, others = analysis.comparison.metrics[:1], analysis.comparison.metrics[1:]
    # The objective that the runner-up loses most on comes next, as it explains the choice.
    regrets = analysis.verdicts.regrets[shown.index[:2][-1]]
    losses = dict(zip(analysis.comparison.objectives, regrets, strict=True))
    others.sort(key=lambda name: -losses.get(name, 0))
    measured = [name for name in (*first, reported, *others) if name in stats.metrics]
    metrics = measured[:_MOST_METRICS]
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
