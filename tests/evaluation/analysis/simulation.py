"""Simulated runs with a known truth."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from evaluation.scoring import Scores


def simulate(rng, accuracies, seed_noise, images=300, seeds=3, group=1):
    """(results, contributions) of protocols whose true accuracies are given.

    A prediction is right if skill beats difficulty. Most of an image's difficulty is the same
    for every model, and is shared by its group; a seed moves the skill.
    """
    units = np.arange(images) // group
    difficulty, rows, tables = 0.9 * rng.normal(size=images)[units], [], []
    for protocol, accuracy in accuracies.items():
        skill = norm.ppf(accuracy) * np.sqrt(0.9**2 + 0.3**2 + 0.3**2 + seed_noise**2)
        quirks = 0.3 * rng.normal(size=images)
        luck = rng.normal(0, seed_noise, (seeds, 1)) + 0.3 * rng.normal(size=(seeds, images))
        correct = difficulty + quirks < skill + luck
        rows += [(protocol, seed, each.mean()) for seed, each in enumerate(correct)]
        (scores := Scores()).count("id_accuracy", (units, correct.mean(axis=0)))
        tables.append(scores.contributions.assign(protocol=protocol))
    return pd.DataFrame(rows, columns=["protocol", "seed", "id_accuracy"]), pd.concat(tables)
