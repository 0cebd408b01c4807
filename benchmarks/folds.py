"""What folds add to the time to the first answer, and what adding 3% more images costs.

python -m benchmarks.folds first_answer FOLDER [IMAGE_SIZE]
python -m benchmarks.folds adding FOLDER [IMAGE_SIZE]

FOLDER holds class folders, of which 400 images are taken. The sweeps are the default backbones'
probes, through Ray.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.support import command, table

IMAGES, ADDED, ROUNDS = 400, 12, 3
paths = np.random.default_rng(0).permutation(sorted(Path(sys.argv[2]).glob("*/*")))
settings = ["grid={protocols: [LP], seeds: [0]}", *(f"image_size={n}" for n in sys.argv[3:])]


def copy(chosen, folder):
    for path in chosen:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.parent.name)


def seconds_to_run(root, name, *more):
    began, overrides = time.perf_counter(), (f"--set={each}" for each in (*settings, *more))
    command("run", root / "images", "--out", root / name, *overrides)
    return time.perf_counter() - began


def first_answer(root):
    """The first answer needs no corrupted images. The two sweeps take turns."""
    cases, times = {"folds": (), "split": ("data.validation=0.15",)}, []
    for turn in range(ROUNDS):
        times.append(
            {
                name: seconds_to_run(root, f"{name}-{turn}", "data.corruptions=null", *more)
                for name, more in cases.items()
            }
        )
    folds, split = pd.DataFrame(times).median()
    print(
        f"First answer: {folds:.1f} s with folds, {split:.1f} s without: {folds / split - 1:+.0%}"
    )


def workers_on_features(steps):
    """Return the mean number of feature steps that were running, while any was."""
    own = steps[steps.kind == "features"]
    ends = (own.finished_at - own.finished_at.min()).dt.total_seconds().to_numpy()
    starts, moments = ends - own.seconds.to_numpy(), np.arange(-own.seconds.max(), ends.max(), 0.01)
    running = ((starts[:, None] <= moments) & (moments < ends[:, None])).sum(axis=0)
    return running[running > 0].mean()


def adding(root):
    seconds_to_run(root, "out")
    before, old = table(root / "out", "steps"), table(root / "out", "splits")
    copy(paths[IMAGES : IMAGES + ADDED], root / "images")
    seconds_to_run(root, "out")
    after, new = table(root / "out", "steps"), table(root / "out", "splits")
    again, both = after[~after.key.isin(before.key)], old.merge(new, on="path")
    print(
        f"Adding {ADDED} images moved {(both.fold_x != both.fold_y).mean():.1%} of the others, and "
        f"took {again.seconds.sum():.1f} s in steps, after {before.seconds.sum():.1f} s: "
        f"{again.seconds.sum() / before.seconds.sum():.0%}."
    )
    print(f"Workers on features: {workers_on_features(before):.2f}")
    each = {"first": before, "again": again}
    print(pd.DataFrame({k: v.groupby("kind").seconds.sum() for k, v in each.items()}).round(1))


with tempfile.TemporaryDirectory() as temporary:
    copy(paths[:IMAGES], (root := Path(temporary)) / "images")
    command("check", root / "images", "--out", root / "check")  # This fills the caches.
    {"first_answer": first_answer, "adding": adding}[sys.argv[1]](root)
