"""Figures that look inside runs: corruptions, calibration, depth, the search and training."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from adaptation.methods import METHODS
from adaptation.methods.protocols import Protocol, searched_bases
from evaluation.analysis.candidates import Candidates
from evaluation.corruptions import CORRUPTIONS
from evaluation.metrics.definitions import METRICS
from evaluation.report.style import GREY, WIDTH, colour, panels, styled


@styled()
def plot_corruptions(details: pd.DataFrame, order: Sequence[str]) -> Figure | None:
    pooled = (details.suite == "corruption") & details.severity.isna()
    rows = details[pooled & (details.metric == "accuracy")]
    if rows.empty:
        return None
    table = rows.pivot_table("value", "candidate", "dataset")[list(CORRUPTIONS)]
    table = table.loc[[name for name in order if name in table.index]]
    figure = Figure((WIDTH, 1.4 + 0.24 * len(table)), layout="constrained")
    axes = figure.subplots()
    light = np.interp(0.6, [0, 1], [table.min(axis=None), table.max(axis=None)])
    axes.pcolormesh(table.to_numpy(), cmap="viridis", edgecolors="white", linewidth=0.5)
    for (row, column), value in np.ndenumerate(table.to_numpy()):
        ink = "black" if value > light else "white"
        label = f"{100 * value:.0f}"
        text = axes.text(
            column + 0.5, row + 0.5, label, color=ink, ha="center", va="center", size=8
        )
        text.set_in_layout(False)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, table.columns.str.replace("_", "\n"), size=7)
    axes.set_yticks(np.arange(len(table)) + 0.5, table.index)
    axes.tick_params(length=0, labeltop=True, labelbottom=len(table) > 20)
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return figure


@styled()
def plot_reliability(bins: pd.DataFrame, names: Sequence[str]) -> Figure | None:
    bins = bins[bins.candidate.isin(names)]
    if bins.empty:
        return None
    sums = bins.assign(confidence=bins.confidence * bins.n, accuracy=bins.accuracy * bins.n)
    sums = sums.groupby(["candidate", "suite", "scaled", "bin"])[
        ["confidence", "accuracy", "n"]
    ].sum()
    curves = {
        ("id", False): ("test images", "#0072B2", "-"),
        ("id", True): ("test images, after temperature scaling", "#0072B2", ":"),
        ("corruption", False): ("corrupted images", "#CC79A7", "-"),
    }
    names = [name for name in names if name in set(bins.candidate)]
    figure, axes = panels(len(names), 4, 3.3, sharey=True)
    for each, name in zip(axes, names, strict=True):
        each.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        for kind, rows in sums.loc[name].groupby(["suite", "scaled"]):
            if kind in curves:
                label, shade, line = curves[kind]
                rows = rows[rows.n >= 10]
                points = rows.confidence / rows.n, rows.accuracy / rows.n
                each.plot(*points, color=shade, linestyle=line, marker=".", label=label)
        each.set(title=name, xlabel="confidence", xlim=(0, 1.02), ylim=(0, 1.02))
    axes[0].set_ylabel("accuracy")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled()
def plot_depth(details: pd.DataFrame, names: Sequence[str]) -> Figure | None:
    shares = details[(details.metric == "depth_share") & details.candidate.isin(names)]
    if shares.empty:
        return None
    curves = {
        "id": ("test images", "#0072B2"),
        "ood": ("OOD images", "#E69F00"),
        "anomaly": ("anomalies", "#CC79A7"),
    }
    names = [name for name in names if name in set(shares.candidate)]
    figure, axes = panels(len(names), 4, 3, sharey=True)
    for each, name in zip(axes, names, strict=True):
        for suite, (label, shade) in curves.items():
            rows = shares[(shares.candidate == name) & (shares.suite == suite)]
            if len(rows):
                each.plot(rows.groupby("depth").value.mean(), color=shade, marker=".", label=label)
        each.set(title=name, xlabel="prediction depth")
    axes[0].set(ylabel="fraction of images", ylim=(0, None))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@styled()
def plot_search(search: pd.DataFrame, candidates: Candidates) -> Figure | None:
    """Plot each search's validation metric against its learning rate or other main setting."""
    if search.val_accuracy.isna().all() and not (search.status == "diverged").any():
        return None
    search = search.assign(panel=candidates.names_in(search, "base"))
    search["convex"] = search.reindex(columns=["penalty"]).penalty.notna()
    searches = search.groupby(["panel", "convex"], sort=False)
    figure, axes = panels(len(searches), 3, 3.1, sharey=True)
    for each, ((name, convex), rows) in zip(axes, searches, strict=True):
        base = rows.base.iloc[0]
        method = METHODS[Protocol.parse(base).methods[-1]]
        scale = "penalty" if convex else next(iter(method.searched))
        if convex:  # Its curve is that of the chosen text weight.
            rows = rows[rows.text_weight.fillna(0).isin(rows.text_weight.fillna(0)[rows.chosen])]
        elif (early := rows.reindex(columns=["stopped_early"]).stopped_early.isin([True])).any():
            name = f"{name}, stopped early"
            rows = rows[early].assign(chosen=_same_settings(rows, method.searched)[early])
        balanced = "val_balanced_accuracy" in rows.dropna(axis="columns", how="all")
        metric = method.judged_by or ("balanced_accuracy" if balanced else "accuracy")
        rows = rows.assign(tried=rows[scale], score=rows[f"val_{metric}"])
        for mode, line in rows.groupby("batchnorm", dropna=False):
            dashes = "--" if mode == "frozen" else "-"
            each.plot(line.groupby("tried").score.mean(), dashes, color=colour(base), marker=".")
        chosen, lost = rows[rows.chosen], rows[rows.status == "diverged"]
        each.plot(chosen.groupby("tried").score.mean(), "o", color="black", mfc="none", ms=12)
        each.scatter(lost.tried, np.zeros(len(lost)), marker="x", color="black")
        each.set(title=name, xlabel=method.model_fields[scale].title or scale, xscale="log")
        each.set_ylabel(METRICS[metric].title if metric in METRICS else metric)
        values = sorted(set(rows.tried))
        each.set_xticks(values, [f"{v:g}" for v in values], rotation=45 if len(values) > 6 else 0)
        each.minorticks_off()
    key = [
        Line2D([], [], color=GREY, label="no BatchNorm to choose, or in train mode"),
        Line2D([], [], color=GREY, linestyle="--", label="BatchNorm frozen"),
        Line2D([], [], color="black", marker="o", mfc="none", ms=10, ls="", label="chosen"),
        Line2D([], [], color="black", marker="x", ls="", label="diverged"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=4 if len(axes) > 1 else 2)
    return figure


def _same_settings(rows: pd.DataFrame, settings: Iterable[str]) -> pd.Series:
    """Return a mask of the rows whose settings were chosen, in whichever round."""
    return rows.groupby(list(settings), dropna=False).chosen.transform("any")


@styled()
def plot_training(history: pd.DataFrame, results: pd.DataFrame, best: str | None) -> Figure | None:
    """Plot every run's loss by epoch, with a panel for each stage of each base protocol."""
    curves, drawn = dict(iter(history.groupby("key"))), {}
    for methods in searched_bases([Protocol.parse(base) for base in results.base.unique()]):
        base, column = "+".join(methods), f"{METHODS[methods[-1]].section()}_key"
        runs = results[(results.base + "+").str.startswith(f"{base}+")]
        if len(runs := runs[runs[column].isin(curves)]):
            name = base if len(methods) == 1 else f"{methods[-1]} in {base}"
            drawn[name] = runs, column, colour(base)
    if not drawn:
        return None
    figure, axes = panels(len(drawn), 3, 3)
    for each, (name, (runs, column, shade)) in zip(axes, drawn.items(), strict=True):
        for key, users in runs.groupby(column):
            look: dict[str, Any] = {"color": shade, "alpha": 0.35}
            if best in set(users.candidate):
                look = {"color": "black", "zorder": 3}
            marker = "." if len(curves[key]) == 1 else ""
            each.plot(curves[key].epoch + 1, curves[key].loss, linewidth=1, marker=marker, **look)
        each.set(title=name, xlabel="epoch")
        each.set_ylim(bottom=0)
        each.locator_params("x", integer=True)
    axes[0].set_ylabel("training loss")
    return figure
