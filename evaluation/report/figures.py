"""Figures that compare candidates."""

from collections.abc import Sequence
from itertools import count, cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from adaptation.errors import InputError
from adaptation.methods.protocols import VAT, base_order
from evaluation.analysis.candidates import Candidates, parsed
from evaluation.analysis.pareto import dominated
from evaluation.metrics.definitions import METRICS, PAPER_OBJECTIVES
from evaluation.report.style import GREY, base_key, colour, panels, styled, title


def _whiskers(axes: Axes, rows: pd.DataFrame, value: str, labels: Sequence[str]) -> None:
    """Draw a dot and its interval for each row, from the top. It is hollow where `rows.faint`."""
    shades, lines = [colour(name) for name in rows.protocol], np.arange(len(rows))
    faint = rows.get("faint", [False] * len(rows))
    faces = ["white" if hollow else shade for shade, hollow in zip(shades, faint, strict=True)]
    axes.hlines(lines, rows.low, rows.high, colors=shades, linewidth=1.3)
    axes.scatter(rows[value], lines, 26, facecolors=faces, edgecolors=shades, zorder=3)
    axes.set_yticks(lines, labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.locator_params("x", nbins=4)


@styled()
def plot_effects(effects: pd.DataFrame, metrics: Sequence[str] = PAPER_OBJECTIVES) -> Figure:
    """Draw the table of `augmentation_effects`. A hollow dot's interval includes zero."""
    metrics = [metric for metric in metrics if metric in set(effects.metric)]
    if not metrics:
        raise InputError("there is no effect to draw: no augmented protocol has a plain base.")
    effects = Candidates(effects).named(effects)
    effects = effects.assign(faint=(effects.low <= 0) & (effects.high >= 0))
    bases = sorted(set(effects.base), key=lambda base: base_order(tuple(base.split("+"))))
    effects = effects.sort_values("base", key=lambda each: each.map(bases.index), kind="stable")
    figure, axes = panels(len(metrics), 7, 1 + 0.22 * effects.candidate.nunique(), sharey=True)
    for each, metric in zip(axes, metrics, strict=True):
        rows = effects[effects.metric == metric]
        _whiskers(each, rows, "effect", rows.candidate)
        each.axvline(0, color="black", linewidth=0.8)
        each.set_title(title(metric))
    figure.supxlabel("change from the plain protocol", fontsize=9)
    return figure


def _number(axes: Axes, points: np.ndarray, protocols: list[str], ranges: np.ndarray) -> None:
    """Draw a numbered disc on each point, moved aside if it would hide an earlier one."""
    disc = np.where(ranges > 0, ranges, 0.01) * [0.05, 0.07]
    placed: list[np.ndarray] = []
    for number, (point, protocol) in enumerate(zip(points, protocols, strict=True), 1):
        spiral = (
            point + disc * n**0.5 * np.array([np.cos(2.4 * n), np.sin(2.4 * n)]) for n in count()
        )
        free = (at for at in spiral if all(np.hypot(*(at - other) / disc) >= 1 for other in placed))
        placed.append(at := next(free))
        axes.plot(*np.transpose([point, at]), color=colour(protocol), linewidth=0.8, marker=".")
        axes.scatter(at[0], at[1], 130, color=colour(protocol), edgecolors="white", zorder=3)
        axes.text(at[0], at[1], str(number), c="white", size=7, ha="center", va="center_baseline")


@styled()
def plot_pareto(front: pd.DataFrame) -> Figure:
    """Draw the table of `pareto_front`: one objective against each of the others."""
    front = Candidates(front).named(front)[front["rank"].notna()]
    metrics = [column for column in front if column in METRICS]
    if len(metrics) < 2 or front.empty:
        raise InputError("a Pareto plot needs two objectives and a candidate with results.")
    upright = min(metrics, key=lambda name: (name != "ood_accuracy", METRICS[name].cost))
    others, best = [metric for metric in metrics if metric != upright], front[front.pareto]
    columns = 1 if len(others) == 1 else 2
    height = max(3.3, 0.2 * (len(best) + 5) / -(-len(others) // columns))
    figure, axes = panels(len(others), columns, height, sharey=True)
    for index, (each, metric) in enumerate(zip(axes, others, strict=True)):
        pair = front.sort_values([metric, upright])
        signs = [METRICS[name].sign for name in (metric, upright)]
        edge = pair[~dominated(pair[[metric, upright]].to_numpy() * signs)]
        each.plot(edge[metric], edge[upright], color=GREY, linewidth=0.8, linestyle=":")
        rest = front[~front.pareto]
        shades = [colour(name) for name in rest.protocol]
        each.scatter(rest[metric], rest[upright], 22, facecolors="none", edgecolors=shades)
        ranges = np.ptp(front[[metric, upright]].to_numpy(), axis=0)
        _number(each, best[[metric, upright]].to_numpy(), list(best.protocol), ranges)
        each.set(xlabel=title(metric), ylabel="" if index % columns else title(upright))
        each.margins(0.07)
        each.locator_params("x", nbins=6)
    key = [
        Line2D([], [], color=colour(name), marker="o", ls="", label=f"{number}  {candidate}")
        for number, (name, candidate) in enumerate(
            zip(best.protocol, best.candidate, strict=True), 1
        )
    ]
    key.append(Line2D([], [], color=GREY, marker="o", mfc="none", ls="", label="dominated"))
    figure.legend(handles=key, loc="outside right upper", title="On the front", alignment="left")
    return figure


@styled()
def plot_trade_offs(intervals: pd.DataFrame, metrics: Sequence[str]) -> Figure | None:
    """Plot the paper's Figure 1: the plain protocols on every objective."""
    bases = {protocol.base for protocol in map(parsed, intervals.protocol.unique()) if protocol}
    plain = intervals[intervals.protocol.isin(bases)]
    if plain.empty:
        return None
    figure, axes = panels(
        len(metrics), 7, 1 + 0.22 * max(plain.candidate.nunique(), 3), sharey=True
    )
    for each, metric in zip(axes, metrics, strict=True):
        rows = plain[plain.metric == metric]
        _whiskers(each, rows, "mean", rows.candidate)
        each.set_title(title(metric))
    return figure


@styled()
def plot_augmentations(intervals: pd.DataFrame) -> Figure | None:
    """Plot the paper's Figure 2: ID and OOD accuracy by augmentation and insertion point."""
    families: dict[tuple[str, str], dict[str, str]] = {}
    for name in intervals.protocol.unique():
        protocol = parsed(name)
        if protocol and protocol.insertion in ("lp", "ft") and not protocol.interpolates:
            added = protocol.additions[0]
            if added != VAT:
                families.setdefault((name.replace(added, "aug"), protocol.base), {})[name] = added
    metrics = [name for name in ("id_accuracy", "ood_accuracy") if name in set(intervals.metric)]
    if not (families and metrics):
        return None
    height = 1.1 + 0.22 * max(map(len, families.values()))
    figure, axes = panels(len(families) * len(metrics), len(families), height, sharex="row")
    for metric in metrics:
        scores = intervals[intervals.metric == metric].set_index("protocol", drop=False)
        for (family, base), members in families.items():
            each = axes.pop(0)
            _whiskers(each, scores.loc[list(members)], "mean", list(members.values()))
            if base in scores.index:
                each.axvline(scores["mean"][base], color="black", linewidth=0.8, linestyle="--")
            each.set(title=family, xlabel=title(metric))
    return figure


@styled()
def plot_distortion(means: pd.DataFrame) -> Figure | None:
    """Plot OOD accuracy against the similarity of adapted to pretrained features."""
    if not {"cka_id", "cka_ood", "ood_accuracy"} <= set(means) or means.cka_id.min() == 1:
        return None
    figure, axes = panels(2, 2, 3.4, sharey=True)
    for each, metric in zip(axes, ("cka_id", "cka_ood"), strict=True):
        shades = [colour(name) for name in means.protocol]
        each.scatter(means[metric], means.ood_accuracy, 26, shades, alpha=0.8, linewidths=0)
        each.set_xlabel(f"{title(metric)}: 1 means unchanged features")
    axes[0].set_ylabel(title("ood_accuracy"))
    figure.legend(handles=base_key(means.protocol), loc="outside right upper")
    return figure


@styled()
def plot_latency(means: pd.DataFrame, metrics: Sequence[str], best: str | None) -> Figure | None:
    """Plot each of the `metrics` against latency, with a column of dots for each backbone."""
    if "latency_ms" not in means or not metrics:
        return None
    means = means.dropna(subset="latency_ms")
    latencies = means.groupby("backbone").latency_ms.mean().sort_values()
    if len(latencies) < 2:
        return None
    markers = dict(zip(latencies.index, cycle("osD^vP<>"), strict=False))
    figure, axes = panels(len(metrics), 2, 3.3)
    for each, metric in zip(axes, metrics, strict=True):
        points = means.dropna(subset=metric).sort_values("latency_ms")
        pair = points[["latency_ms", metric]].to_numpy()
        each.plot(*pair[~dominated(pair * [-1, METRICS[metric].sign])].T, ":", color=GREY, lw=0.8)
        for backbone, rows in points.groupby("backbone"):
            shades = [colour(name) for name in rows.protocol]
            each.scatter(rows.latency_ms, rows[metric], 30, shades, marker=markers[backbone])
        chosen = points[points.candidate == best]
        each.plot(chosen.latency_ms, chosen[metric], "o", color="black", mfc="none", ms=13)
        each.set(xlabel="latency in ms ↓", ylabel=title(metric), xscale="log")
        each.set_xticks(latencies, [f"{float(f'{latency:.2g}'):g}" for latency in latencies])
        each.minorticks_off()
        each.margins(0.1)
    key = [Line2D([], [], color=GREY, marker=markers[name], ls="", label=name) for name in markers]
    key.append(Line2D([], [], color="black", marker="o", mfc="none", ms=10, ls="", label="chosen"))
    figure.legend(handles=[*key, *base_key(means.protocol)], loc="outside right upper")
    return figure
