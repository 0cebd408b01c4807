"""Balanced accuracy with and without class weights, when one class is 5% of the training images.

python -m benchmarks.uneven_classes LABELS OUT

LABELS is a table of ELPV's solar cells, with `path` and a `label` that is "defective" for some.
"""

import sys
from pathlib import Path

import pandas as pd

import adaptsweep

labels, out = map(Path, sys.argv[1:])
cells = pd.read_csv(labels).sample(frac=1, random_state=0)[["path", "label"]]
cells["path"] = [labels.absolute().parent / path for path in cells.path]
test = cells.groupby("label").sample(frac=0.25, random_state=0)
rest = cells.drop(test.index)
sound, defective = rest[rest.label != "defective"], rest[rest.label == "defective"]
train = pd.concat([sound, defective.head(round(len(sound) * 5 / 95))])

for weights in ("none", "balanced"):
    sweep = {
        "backbone": "resnet18.a1_in1k",
        "image_size": 96,
        "data": {"train": train, "test": test, "validation": 0.2, "corruptions": None},
        "objectives": ["balanced_accuracy"],
        "grid": {"protocols": ["LP", "FT", "LP+FT"], "seeds": [0, 1]},
        "search": {"metric": "balanced_accuracy", "widen": 1},
        "lp": {"lr": [0.003, 0.03, 0.3], "class_weights": weights},
        "ft": {"lr": [1e-3, 1e-2], "epochs": 3, "batchnorm": "frozen", "class_weights": weights},
    }
    results = adaptsweep.run(sweep, out / weights)
    intervals = adaptsweep.aggregate(results.runs, results.contributions)
    recalls = results.details.query("metric == 'recall' and class_name == 'defective'")
    print(f"class_weights: {weights}", results.splits.value_counts(["split", "label"]), sep="\n")
    print(intervals[intervals.metric.str.endswith("accuracy")].round(3).to_string(index=False))
    print(recalls.groupby("protocol").value.mean().round(3).rename("recall of defective"))
    print(results)
