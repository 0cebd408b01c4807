"""Assembling the report from a sweep's tables."""

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from adaptation.errors import counted
from adaptation.settings import Anomaly
from evaluation.analysis.advice import cross_fit_limit, latency_in_words, margins_in_words
from evaluation.analysis.entrants import entrant_name
from evaluation.analysis.intervals import effect_table, interval_table
from evaluation.analysis.recommendation import Judgement
from evaluation.metrics import METRICS, OBJECTIVES
from evaluation.report import breakdowns, confusion, diagnostics, figures, tables
from evaluation.report.style import PLAIN, colours_in_words, to_svg
from evaluation.wording import joined, to_csv


@dataclass(frozen=True)
class Findings:
    """A sweep's results as judged, its other tables, and the content of its sweep.json.

    `confusions` are those of the recommended entrant on the test set.
    """

    judgement: Judgement
    details: pd.DataFrame
    reliability: pd.DataFrame
    search: pd.DataFrame
    history: pd.DataFrame
    setup: dict[str, Any]
    confusions: pd.DataFrame = field(default_factory=pd.DataFrame)


class Section(NamedTuple):
    """`name` is the stem of its files. Without content, it is left out."""

    name: str
    heading: str
    caption: str
    content: tables.Table | Figure | None


def build_report(
    findings: Findings, compare: pd.DataFrame | None = None, compare_notes: Sequence[str] = ()
) -> dict[str, bytes]:
    """The page and its files, by their paths within the output folder."""
    judgement = findings.judgement
    evidence, advice = judgement.evidence, judgement.recommendation
    intervals, effects = interval_table(evidence), effect_table(evidence)
    sections = list(_sections(findings, intervals, effects)) if evidence.metrics else []
    if compare is not None:
        caption = " ".join(
            ["This sweep's means, with the other table's in brackets.", *compare_notes]
        )
        table = tables.comparison(evidence, compare)
        sections.insert(1, Section("comparison", "Beside published figures", caption, table))

    made = {
        "report/intervals.csv": to_csv(intervals).encode(),
        "report/effects.csv": to_csv(effects).encode(),
    }
    if len(findings.confusions):
        made["report/confusion.csv"] = to_csv(findings.confusions).encode()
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

    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        advice=advice,
        objectives=joined([METRICS[name].title for name in judgement.contest.objectives]),
        margins=margins_in_words(judgement.contest),
        cross_fitted={
            METRICS[metric].title: (evidence.means[metric][judgement.winner], value)
            for metric, value in advice.cross_fitted.items()
        },
        winner=judgement.winner,
        cross_fit_limit=cross_fit_limit(evidence),
        warnings=[*judgement.caveats, *findings.setup["warnings"]],
        sections=shown,
        runs=counted(len(evidence.results), "run"),
        protocols=counted(evidence.results.protocol.nunique(), "protocol"),
        setup=findings.setup,
        settings=json.dumps(findings.setup["sweep"], indent=2, ensure_ascii=False),
    )
    return made | {"report.html": page.encode()}


def _at_most(shown: int, classes: int, which: str) -> str:
    if classes <= shown:
        return ""
    return f" Of {classes:,} classes, the {shown} {which} are shown; report/confusion.csv has all."


def _sections(
    findings: Findings, intervals: pd.DataFrame, effects: pd.DataFrame
) -> Iterator[Section]:
    judgement = findings.judgement
    evidence, contest, best = judgement.evidence, judgement.contest, judgement.winner
    entrants, ranked = evidence.entrants, judgement.verdicts.standings()
    aimed = [name for name in contest.metrics if name in evidence.qualities]
    objectives = [n for n in aimed if n in contest.objectives] or aimed or evidence.qualities[:1]
    tried = evidence.means[evidence.n_seeds > 0]
    means, details = entrants.named(entrants.described(tried)), entrants.named(findings.details)
    intervals = entrants.named(intervals)
    intervals = intervals[intervals.entrant.isin(tried.index)]
    order = list(ranked.entrant)
    # Figures that have room for one backbone show the leading one.
    leading = ranked.backbone.iloc[0]
    on_leading = f" These are on {leading}." if entrants.several else ""
    has_trade_offs = len(contest.objectives) > 1 and contest.sound.sum() > 1
    others = [metric for metric in evidence.metrics if metric in OBJECTIVES]
    metrics = list(dict.fromkeys([*aimed, *others]))
    yield Section(
        "leaderboard",
        "Leaderboard",
        "In order of the largest gap to the best, in margins. Under each mean is its 95% interval, "
        "which counts the noise of seeds and of test images. The best figure is bold and the "
        "second underlined; ↓ marks where lower is better. Rank 1 is the Pareto front. The chances "
        "are those of being the best choice, and of being on the front, were there no noise. "
        + latency_in_words(evidence),
        tables.leaderboard(evidence, intervals, ranked, metrics),
    )
    yield Section(
        "latency",
        "Quality against latency",
        "A dot for each entrant. The dotted line joins those that nothing faster beats. "
        + latency_in_words(evidence),
        figures.plot_latency(means, objectives[:2], best),
    )
    yield Section(
        "pareto",
        "Pareto front",
        f"No {entrants.noun} matches a numbered one on every objective and beats it on one. The "
        "dotted line joins the front of a panel's two objectives alone. A number on a stalk "
        "belongs at the stalk's foot. " + colours_in_words(means.protocol),
        figures.plot_pareto(ranked) if best and has_trade_offs else None,
    )
    yield Section(
        "effects",
        "What each augmentation changes",
        "The difference from the plain protocol on the same test images, with its 95% "
        "interval. A hollow dot's interval includes zero: that gap may be noise.",
        figures.plot_effects(effects, objectives) if len(effects) else None,
    )
    plain, augmented, with_vat = (
        tables.scores_table(entrants, intervals, names, objectives)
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
        "Linear CKA between the pretrained and the adapted features, a dot for each entrant. If "
        "distortion costs OOD accuracy, the dots rise to the right.",
        figures.plot_distortion(means),
    )
    yield Section(
        "datasets",
        "Set by set",
        "The figures that OOD accuracy and anomaly AUROC are the means of.",
        breakdowns.by_dataset(entrants, details, order),
    )
    classes = len(findings.setup["classes"])
    yield Section(
        "confusion",
        "Confusion matrix",
        f"Test images by their label and by what {best} makes of them, as a mean over seeds. The "
        "darker a cell, the larger its share of the row. To see them, run adaptsweep mistakes."
        + _at_most(confusion.MATRIX_CLASSES, classes, "in the commonest errors"),
        confusion.plot_confusions(findings.confusions),
    )
    yield Section(
        "recall",
        "Recall",
        f"The share of each class's test images that {best} finds, the worst first. In brackets "
        "is their count, and the line is the 95% interval if they are independent."
        + _at_most(confusion.RECALL_CLASSES, classes, "worst"),
        confusion.plot_recalls(findings.confusions),
    )
    yield Section(
        "cells",
        "Class by class" if (details.metric != "subgroup_accuracy").all() else "Subgroups",
        "Accuracy in each cell, as a mean over seeds, with the leader's worst first. Worst-group "
        f"accuracy is each run's least on the test set. At most {breakdowns.CELLS_SHOWN} cells and "
        f"{breakdowns.ENTRANTS_SHOWN} {entrants.noun}s are shown; the CSV file has all.",
        breakdowns.by_cell(details, order),
    )
    anomaly = Anomaly(**findings.setup["sweep"].get("anomaly", {}))
    yield Section(
        "anomaly-scores",
        "Anomaly scores",
        f"The sweep's score, {anomaly.score}, is bold, and is the one in every other table. Each "
        f"threshold flags {100 * anomaly.false_alarms:g}% of the validation images. A model with "
        "a backbone of its own has knn and mahalanobis only if one is the sweep's score. No score "
        "wins everywhere. One that you pick from this table is chosen on the test anomalies, which "
        "flatters its figures: say so, or confirm it on others. At most "
        f"{breakdowns.ENTRANTS_SHOWN} {entrants.noun}s are shown; the CSV file has all.",
        breakdowns.by_score(entrants, details, order, anomaly.score),
    )
    official = (findings.setup["sweep"]["data"]["corruptions"] or {}).get("dataset")
    copies = details.query("suite == 'corruption' and metric == 'accuracy' and severity.isna()")
    origin = "CIFAR-10-C" if official else "copies generated from test images, not CIFAR-10-C"
    yield Section(
        "corruptions",
        "Corruptions",
        f"Accuracy in percent, over all five severities, on {origin}. Each figure is from "
        f"as few as {copies.n.min():,.0f} images.",
        diagnostics.plot_corruptions(details, order),
    )
    plain_names = (entrant_name(name, leading, entrants.several) for name in PLAIN)
    shown = dict.fromkeys(filter(None, [best, *plain_names]))
    yield Section(
        "reliability",
        "Reliability",
        "The recommended protocol and the plain ones, seeds pooled. Below the diagonal a model is "
        "overconfident. Bins of fewer than ten predictions are left out." + on_leading,
        diagnostics.plot_reliability(entrants.named(findings.reliability), list(shown)),
    )
    yield Section(
        "depth",
        "Prediction depth",
        "How far into the network an image must go before its neighbours among the training images "
        "agree with those at the end: 0 is the input, and 1 the logits. Hard images lie deep.",
        diagnostics.plot_depth(details, order[:4]),
    )
    yield Section(
        "search",
        "Search",
        "Each candidate on the validation images, as a mean over the search's seeds. The chosen "
        "one need not be the highest: by default, loss decides among those within a standard "
        "error of the best.",
        diagnostics.plot_search(findings.search, entrants),
    )
    yield Section(
        "training",
        "Training",
        "A line for each run; the recommended entrant's are black. Mixed labels keep a loss high.",
        diagnostics.plot_training(findings.history, evidence.results, best),
    )
