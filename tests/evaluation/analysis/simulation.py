"""Simulated runs with a known truth."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from orchestrator.spec.reader import read_sweep

PAPERS_GRID = read_sweep(Path(__file__).parents[3] / "sweeps/paper.yaml").grid.expand()


def simulate(rng, truths, seed_noise, images=300, seeds=3, group=1, metrics=("id_accuracy",)):
    """(results, contributions) of protocols whose true accuracies, one for each metric, are given.

    A prediction is right if skill beats difficulty. Most of an image's difficulty is the same
    for every model, and is shared by its group. A seed contributions the skill, much alike on every
    metric, by `seed_noise`: one number, or one for each protocol.
    """
    names, units = list(truths), np.arange(images) // group
    spreads = np.broadcast_to(seed_noise, len(names))[:, None]
    accuracies = np.array([np.broadcast_to(truths[name], len(metrics)) for name in names])
    skills = stats.norm.ppf(accuracies) * np.sqrt(0.9**2 + 0.3**2 + 0.3**2 + spreads**2)
    results = pd.DataFrame({"protocol": np.repeat(names, seeds)})
    results["seed"] = np.tile(range(seeds), len(names))
    fortune, tables = rng.normal(size=(len(names), seeds)), []
    for index, metric in enumerate(metrics):
        difficulty = 0.9 * rng.normal(size=images)[units]
        quirks = 0.3 * rng.normal(size=(len(names), 1, images))
        skill = skills[:, [index]] + spreads * (
            0.8 * fortune + 0.6 * rng.normal(size=fortune.shape)
        )
        luck = 0.3 * rng.normal(size=(*skill.shape, images))
        correct = difficulty + quirks < skill[..., None] + luck
        results[metric] = correct.mean(axis=2).ravel()
        contributions = (correct.mean(axis=1) - correct.mean(axis=(1, 2))[:, None]) / images
        contributions = np.add.reduceat(contributions, np.arange(0, images, group), axis=1)
        table = {
            "protocol": np.repeat(names, contributions.shape[1]),
            "metric": metric,
            "unit": np.tile(np.unique(units), len(names)) + index * images,
            "contribution": contributions.ravel(),
            "weight": 1 / images,
        }
        tables.append(pd.DataFrame(table))
    return results, pd.concat(tables, ignore_index=True)


def unequal_spreads(rng, typical):
    """Seed noise for the paper's 34 protocols: log-normal, and a third as much for probes."""
    scales = [1 / 3 if protocol.base == "LP" else 1 for protocol in PAPERS_GRID]
    return typical * np.array(scales) * rng.lognormal(0, 0.5, len(scales))


def unshrunk_widths(results, contributions, metric="id_accuracy"):
    """Return the widths of textbook intervals: each protocol's own variances, by Satterthwaite."""
    runs = results.groupby("protocol", sort=False)[metric]
    squares = (contributions.contribution**2).groupby(contributions.protocol, sort=False)
    seeds, images = runs.var() / runs.size(), squares.sum() * squares.size() / (squares.size() - 1)
    spread = seeds**2 / (runs.size() - 1) + images**2 / (squares.size() - 1)
    return 2 * stats.t.ppf(0.975, (seeds + images) ** 2 / spread) * np.sqrt(seeds + images)


def runs(metric="id_accuracy", **scores):
    """Each protocol's seeds. An underscore in a name stands for a plus."""
    rows = [(name.replace("_", "+"), value) for name, values in scores.items() for value in values]
    return pd.DataFrame(rows, columns=["protocol", metric])


def scored(**correct):
    """(results, contributions) of protocols that get these images right, alike with two seeds."""
    results, tables = runs(**{name: [np.mean(each)] * 2 for name, each in correct.items()}), []
    for name, each in zip(results.protocol.unique(), correct.values(), strict=True):
        contributions = {
            "unit": range(len(each)),
            "contribution": (each - np.mean(each)) / len(each),
        }
        tables.append(pd.DataFrame(contributions).assign(protocol=name, metric="id_accuracy"))
    return results, pd.concat(tables)
