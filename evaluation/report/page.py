"""Assembling the report from a sweep's tables."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from adaptation.errors import plural
from adaptation.settings import Anomaly
from evaluation.analysis.advice import (
    cross_fit_limit,
    folds_in_words,
    latency_in_words,
    margins_in_words,
)
from evaluation.analysis.candidates import candidate_name
from evaluation.analysis.intervals import effect_table, interval_table
from evaluation.analysis.recommendation import Analysis
from evaluation.formatting import joined, to_csv
from evaluation.metrics.definitions import METRICS, OBJECTIVES, without_replaced
from evaluation.report import breakdowns, confusion, diagnostics, figures, tables
from evaluation.report.overview import overview
from evaluation.report.review import plot_review
from evaluation.report.style import PLAIN, colours_in_words, to_svg
from evaluation.report.templates import rendered


@dataclass(frozen=True)
class ReportData:
    """All that the report shows: a sweep's analysis, its other tables, and its sweep.json.

    `confusions` and the predictions in `held_out` are those of the recommended candidate.
    """

    analysis: Analysis
    details: pd.DataFrame
    reliability: pd.DataFrame
    search: pd.DataFrame
    history: pd.DataFrame
    manifest: dict[str, Any]
    confusions: pd.DataFrame = field(default_factory=pd.DataFrame)
    held_out: pd.DataFrame = field(default_factory=pd.DataFrame)


class Section(NamedTuple):
    """One table or figure of the report. `name` is the stem of its files, and None is left out."""

    name: str
    heading: str
    caption: str
    content: tables.Table | Figure | None


def build_report(
    data: ReportData, compare: pd.DataFrame | None = None, compare_notes: Sequence[str] = ()
) -> dict[str, bytes]:
    """Return the page and its files, by their paths within the output folder."""
    analysis = data.analysis
    stats, advice = analysis.stats, analysis.recommendation
    intervals, effects = interval_table(stats), effect_table(stats)
    measured = stats.metrics and not analysis.withheld
    sections = list(_sections(data, intervals, effects)) if measured else []
    if compare is not None:
        caption = " ".join(
            ["This sweep's means, with the other table's in brackets.", *compare_notes]
        )
        table = tables.beside_published(stats, compare)
        sections.insert(1, Section("comparison", "Beside published results", caption, table))

    made = {
        "report/intervals.csv": to_csv(intervals).encode(),
        "report/effects.csv": to_csv(effects).encode(),
    }
    if len(data.confusions):
        made["report/confusion.csv"] = to_csv(data.confusions).encode()
    shown = []
    for name, heading, caption, content in sections:
        section: dict[str, Any] = {"name": name, "heading": heading, "caption": caption}
        if isinstance(content, Figure):
            made[f"report/{name}.svg"] = svg = to_svg(content)
            section |= {"figure": base64.b64encode(svg).decode(), "inches": content.get_figwidth()}
            shown.append(section)
        elif content and content.rows:
            made |= {f"report/{name}.{kind}": s.encode() for kind, s in content.files().items()}
            shown.append(section | {"table": content})

    page = rendered(
        "page.html",
        overview=overview(analysis, data.held_out, data.manifest),
        advice=advice,
        sentences=analysis.sentences,
        reasons=analysis.reasons,
        objectives=joined([METRICS[name].title for name in analysis.comparison.objectives]),
        margins=margins_in_words(analysis.comparison),
        cross_fitted={
            METRICS[metric].title: (stats.means[metric][analysis.winner], value)
            for metric, value in advice.cross_fitted.items()
        },
        winner=analysis.winner,
        cross_fit_limit=cross_fit_limit(stats),
        warnings=[*analysis.caveats, *data.manifest["warnings"]],
        sections=shown,
        runs=plural(len(stats.results), "run"),
        protocols=plural(stats.results.protocol.nunique(), "protocol"),
        manifest=data.manifest,
        settings=json.dumps(data.manifest["sweep"], indent=2, ensure_ascii=False),
    )
    return made | {"report.html": page.encode()}


def _at_most(shown: int, classes: int, which: str) -> str:
    if classes <= shown:
        return ""
    return f" Of {classes:,} classes, the {shown} {which} are shown; report/confusion.csv has all."


def _sections(
    data: ReportData, intervals: pd.DataFrame, effects: pd.DataFrame
) -> Iterator[Section]:
    analysis = data.analysis
    stats, comparison, best = analysis.stats, analysis.comparison, analysis.winner
    candidates, ranked = stats.candidates, analysis.verdicts.leaderboard()
    compared = [name for name in comparison.metrics if name in stats.quality_metrics]
    objectives = [name for name in compared if name in comparison.objectives]
    objectives = objectives or compared or stats.quality_metrics[:1]
    tried = stats.means[stats.n_seeds > 0]
    means, details = candidates.named(candidates.described(tried)), candidates.named(data.details)
    intervals = candidates.named(intervals)
    intervals = intervals[intervals.candidate.isin(tried.index)]
    order = list(ranked.candidate)
    # Figures that have room for one backbone show the leading one.
    leading = ranked.backbone.iloc[0]
    on_leading = f" These are on {leading}." if candidates.several else ""
    has_trade_offs = len(comparison.objectives) > 1 and comparison.comparable.sum() > 1
    others = without_replaced([name for name in stats.metrics if name in OBJECTIVES], by=compared)
    metrics = list(dict.fromkeys([*compared, *others]))
    metrics += [name for name in stats.metrics if METRICS[name].reported_only]
    yield Section(
        "leaderboard",
        "Leaderboard",
        "In order of the largest gap to the best, in margins. Under each mean is its 95% interval, "
        "which counts the noise of seeds and of images. The best value is bold and the "
        "second underlined; ↓ marks where lower is better. Rank 1 is the Pareto front. "
        '"On front" is how often it stays there when the noise is drawn again. '
        + f"{folds_in_words(stats)} {latency_in_words(stats)}".strip(),
        tables.leaderboard(stats, intervals, ranked, metrics),
    )
    yield Section(
        "latency",
        "Quality against latency",
        "A dot for each candidate. The dotted line joins those that no faster one beats. "
        + latency_in_words(stats),
        figures.plot_latency(means, objectives[:2], best),
    )
    yield Section(
        "pareto",
        "Pareto front",
        f"No {candidates.noun} matches a numbered one on every objective and beats it on one. The "
        "dotted line joins the front of a panel's two objectives alone. A number on a line "
        "belongs at that line's other end. " + colours_in_words(means.protocol),
        figures.plot_pareto(ranked) if best and has_trade_offs else None,
    )
    yield Section(
        "effects",
        "What each augmentation changes",
        "The difference from the plain protocol on the same images, with its 95% "
        "interval. A hollow dot's interval includes zero: that gap may be noise.",
        figures.plot_effects(effects, objectives) if len(effects) else None,
    )
    plain, augmented, with_vat = (
        tables.scores_table(candidates, intervals, names, objectives)
        for names in tables.paper_rows(means)
    )
    redrawn = "of Trivedi et al. (2022), from this sweep's results"
    yield Section("table-1", "Plain protocols", f"Table 1 {redrawn}.", plain)
    yield Section(
        "figure-1",
        "Their trade-offs",
        f"Figure 1 {redrawn}, with 95% intervals.",
        figures.plot_trade_offs(intervals, objectives),
    )
    yield Section("table-2", "Augmented protocols", f"Table 2 {redrawn}.", augmented)
    yield Section(
        "figure-2",
        "Accuracy under augmentation",
        f"Figure 2 {redrawn}, with 95% intervals. The dashed line is the plain protocol."
        + on_leading,
        figures.plot_augmentations(intervals[intervals.backbone == leading]),
    )
    yield Section("table-3", "VAT in the probe", f"Table 3 {redrawn}.", with_vat)
    yield Section(
        "distortion",
        "Feature distortion",
        "Linear CKA between the pretrained and the adapted features, a dot for each candidate. If "
        "distortion costs OOD accuracy, the dots rise to the right.",
        figures.plot_distortion(means),
    )
    yield Section(
        "datasets",
        "Set by set",
        "Accuracy on each OOD set and AUROC on each anomaly set, which the leaderboard averages.",
        breakdowns.by_dataset(candidates, details, order),
    )
    classes = len(data.manifest["classes"])
    yield Section(
        "confusion",
        "Confusion matrix",
        f"Held-out images by their label and by what {best} predicts, as a mean over seeds. The "
        "darker a cell, the larger its part of the row. To see them, run adaptsweep mistakes."
        + _at_most(confusion.MATRIX_CLASSES, classes, "in the commonest errors"),
        confusion.plot_confusions(data.confusions),
    )
    yield Section(
        "recall",
        "Recall",
        f"The fraction of each class's held-out images that {best} finds, the worst first. In "
        "brackets is their count, and the line is the 95% interval, in which a group counts as one."
        + _at_most(confusion.RECALL_CLASSES, classes, "worst"),
        confusion.plot_recalls(data.confusions),
    )
    yield Section(
        "review",
        "Errors against review",
        f"What {best} gains on the held-out images if a person takes over those that it is least "
        "sure of. These options of adaptsweep export choose a point, with an allowance for noise.",
        plot_review(data.held_out, data.manifest["classes"]),
    )
    yield Section(
        "cells",
        "Class by class" if (details.metric != "subgroup_accuracy").all() else "Subgroups",
        "Accuracy by class and subgroup, as a mean over seeds, with the leader's worst first. "
        "Worst-group accuracy is each run's least on held-out images. At most "
        f"{breakdowns.CELLS_SHOWN} rows and {breakdowns.CANDIDATES_SHOWN} {candidates.noun}s are "
        "shown; the CSV file has all.",
        breakdowns.by_cell(details, order),
    )
    anomaly = Anomaly(**data.manifest["sweep"]["anomaly"])
    yield Section(
        "anomaly-scores",
        "Anomaly scores",
        f"The sweep's score, {anomaly.score}, is bold, and is the one in every other table. Each "
        f"threshold is set to flag at most {anomaly.false_alarms:.3g} of new normal images. "
        "A model with a backbone of its own has knn and mahalanobis only if one is the sweep's "
        "score. No score "
        "wins everywhere. One that you pick from this table is chosen on the test anomalies, which "
        "inflates its results: say so, or confirm it on others. At most "
        f"{breakdowns.CANDIDATES_SHOWN} {candidates.noun}s are shown; the CSV file has all.",
        breakdowns.by_score(candidates, details, order, anomaly.score),
    )
    official = (data.manifest["sweep"]["data"]["corruptions"] or {}).get("dataset")
    copies = details.query("suite == 'corruption' and metric == 'accuracy' and severity.isna()")
    origin = "CIFAR-10-C" if official else "copies generated from held-out images, not CIFAR-10-C"
    yield Section(
        "corruptions",
        "Corruptions",
        f"Accuracy in percent, over all five severities, on {origin}. Each value is from "
        f"as few as {copies.n.min():,.0f} images.",
        diagnostics.plot_corruptions(details, order),
    )
    plain_names = (candidate_name(name, leading, candidates.several) for name in PLAIN)
    shown = dict.fromkeys(filter(None, [best, *plain_names]))
    yield Section(
        "reliability",
        "Reliability",
        "The recommended protocol and the plain ones, seeds pooled. Below the diagonal a model is "
        "overconfident. Bins of fewer than ten predictions are left out." + on_leading,
        diagnostics.plot_reliability(candidates.named(data.reliability), list(shown)),
    )
    yield Section(
        "depth",
        "Prediction depth",
        "How far into the network an image must go before its neighbours among the training images "
        "agree with those at the end: 0 is the input, and 1 the logits. Hard images have a high "
        "depth.",
        diagnostics.plot_depth(details, order[:4]),
    )
    yield Section(
        "search",
        "Search",
        "Each setting on images that it did not train on, as a mean over the search's seeds. The "
        "chosen one need not be the highest: by default, loss decides among those within a "
        "standard error of the best.",
        diagnostics.plot_search(data.search, candidates),
    )
    yield Section(
        "training",
        "Training",
        "A line for each run; the recommended candidate's are black. Mixed labels keep a loss "
        "high.",
        diagnostics.plot_training(data.history, stats.results, best),
    )
