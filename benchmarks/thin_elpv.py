"""The table for sweeps/elpv-thinned.yaml, in whose training images the type gives the label away.

python -m benchmarks.thin_elpv ELPV/labels.csv thinned.csv

The labels have `path`, `label` (defective or functional) and `type` (mono or poly). Each cell is
split at random: half to train, and a quarter each to validation and test. Then train loses its
functional mono and defective poly cells, but for one in twenty of its images of each type.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

labels, target = map(Path, sys.argv[1:])
table = pd.read_csv(labels).sample(frac=1, random_state=0)
table["path"] = [str(labels.resolve().parent / path) for path in table.path]
cells = table.groupby(["label", "type"])
place = cells.cumcount() / cells.path.transform("size")
table["split"] = np.select([place < 0.5, place < 0.75], ["train", "validation"], "test")

usual = (table.label == "defective") == (table.type == "mono")
allowed = table.type[usual & (table.split == "train")].value_counts() / 19
kept = table[
    usual | (table.split != "train") | (cells.cumcount() < table.type.map(allowed).round())
]
kept[["path", "label", "type", "split"]].to_csv(target, index=False)
print(pd.crosstab([kept.label, kept.type], kept.split))
