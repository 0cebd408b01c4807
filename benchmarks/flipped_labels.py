"""How many wrong labels `mistakes` doubts, and how many right ones, when some are flipped.

python -m benchmarks.flipped_labels WORK

WORK is that of `benchmarks.small_data embed`. Each figure is a mean over three draws of 1,000
images.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.small_data import SOURCES, stored
from evaluation.metrics.label_errors import out_of_fold_predictions

results = []
for source, share, draw in product(SOURCES, (0, 0.05), range(3)):
    (table, features), rng = stored(Path(sys.argv[1]), source), np.random.default_rng(draw)
    table = table[table.view == "0"].sample(1000, random_state=draw)
    classes, truth = np.unique(table.label, return_inverse=True)
    flipped = rng.random(len(truth)) < share
    labels = (truth + flipped * rng.integers(1, len(classes), len(truth))) % len(classes)
    for backbone, own in features.items():
        checked = out_of_fold_predictions(own[table.index], labels, table.unit.to_numpy())
        doubted = checked.suspect.reindex(range(len(truth)), fill_value=False)
        row = {"source": source, "flipped": share, "backbone": backbone}
        rates = {
            "right doubted": doubted[~flipped].mean(),
            "wrong doubted": doubted[flipped].mean(),
        }
        results.append(row | rates | {"judged": len(checked) / len(truth)})
print(pd.DataFrame(results).groupby(["source", "flipped", "backbone"]).mean().round(3).to_string())
