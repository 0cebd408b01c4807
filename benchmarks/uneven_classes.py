"""What a sweep that names only its data finds of a class that is 8% of its images.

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
sound, defective = cells[cells.label != "defective"], cells[cells.label == "defective"]
train = pd.concat([sound.head(1104), defective.head(96)])
new = cells.drop(train.index)

plain = {"lp": {"class_weights": "none"}, "ft": {"class_weights": "none"}}
plain["search"] = {"metric": "accuracy_then_loss"}
for name, keys in {"defaults": {}, "unweighted": plain}.items():
    results = adaptsweep.run({"data": {"train": train}, **keys}, out / name, budget="4m")
    model = adaptsweep.load_model(results.export(to=out / f"{name}-model"))
    right = new.label == model.predict(new.path).label.to_numpy()
    print(results)
    print(f"{name}: recall on {len(new):,} new cells:", right.groupby(new.label).mean().round(3))
