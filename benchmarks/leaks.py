"""Whether grouping keeps a reported accuracy true, and what it does to data without planted copies.

python -m benchmarks.leaks DATA

Each figure is a ResNet-18 probe's accuracy, as a mean over five values of `data.seed`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import adaptsweep
from benchmarks.views import altered
from tests.support import frame_of, run_here

data, rng = Path(sys.argv[1]), np.random.default_rng(0)
SEEDS = range(5)


def views(originals, count, folder):
    """Return a table of `count` altered views of each image, whose names give no hint."""
    folder.mkdir()
    table = originals.assign(patient_id=range(len(originals))).loc[originals.index.repeat(count)]
    paths = [folder / f"{number}.png" for number in rng.permutation(len(table))]
    for original, path in zip(table.path, paths, strict=True):
        altered(Image.open(original).convert("RGB"), rng).save(path)
    return table.assign(path=paths)


def probes(train, folder, **keys):
    """Yield the results of a probe for each seed."""
    for seed in SEEDS:
        sweep = {
            "backbone": "resnet18.a1_in1k",
            "data": {"train": train, "corruptions": None, "seed": seed, **keys},
            "grid": {"protocols": ["LP"], "seeds": [0]},
        }
        run_here(sweep, out := Path(tempfile.mkdtemp(dir=folder), "out"))
        yield adaptsweep.load(out), out


def planted(folder):
    originals = frame_of(data / "cifar10/train").groupby("label").sample(25, random_state=0)
    train = views(originals, 4, folder / "train")
    new = views(frame_of(data / "cifar10/test"), 1, folder / "new")
    cases = {
        "patient_id": (train, {}),
        "no hint": (train[["path", "label"]], {}),
        "not grouped": (train[["path", "label"]], {"group_copies": False}),
    }
    for name, (table, keys) in cases.items():
        rows = []
        for results, out in probes(table, folder, **keys):
            model = adaptsweep.load_model(results.export(to=out.with_name("model")))
            right = model.predict(new.path).label.to_numpy() == new.label.to_numpy()
            rows.append((results.runs.id_accuracy.item(), right.mean()))
        reported, truth = np.mean(rows, axis=0)
        print(f"{name}: reported {reported:.3f}, on new images {truth:.3f}", flush=True)


def untouched(folder):
    for name in ("elpv/labels.csv", "pacs/photo"):
        for copies in (True, False):
            each = [results for results, _ in probes(data / name, folder, group_copies=copies)]
            accuracy = pd.concat(results.runs for results in each).id_accuracy
            groups = each[0].splits.group
            sizes = groups[groups != ""].value_counts()
            print(
                f"{name}, group_copies {copies}: {accuracy.mean():.3f} ± {accuracy.sem():.3f}; "
                f"{sizes.sum()} of {len(groups)} images in groups, "
                f"the largest of {max(sizes, default=1)}",
                flush=True,
            )


with tempfile.TemporaryDirectory() as temporary:
    planted(Path(temporary))
    untouched(Path(temporary))
