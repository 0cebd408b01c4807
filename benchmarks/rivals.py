"""A sweep that is given only its training folder, beside what a user might write instead.

python -m benchmarks.rivals DATA WORK CONTENDERS [TASK...]

CONTENDERS are joined by commas. `scikit_learn` comes first, as its time, or 60 s if that is more,
is T. `2.5T` is a sweep with that budget, and a later `10T` goes on from it. `fastai` needs the
extra `benchmarks`, and `autogluon` the Python of an environment with it, in AUTOGLUON_PYTHON.
`at_fastai` is a new sweep, whose budget is that peer's time.
Results are added to WORK/results.csv, so that tasks and contenders can be run one at a time.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import adaptsweep
from benchmarks import peers
from orchestrator.init.given import sweep_from
from orchestrator.inputs.ingest import Ingest
from tests.support import ADAPTSWEEP

DOMAINS = "photo", "art_painting", "cartoon", "sketch"
TRAINING_IMAGES = {
    "elpv": 800,
    "photo": 500,
    "art_painting": 280,
    "cartoon": 280,
    "cifar10": 100,
    "textures": 250,
}
MOST_NEW, MOST_SHIFTED, LEAST_T = 500, 300, 60


def labelled(data, name):
    """Return a source's paths and labels, in a fixed random order."""
    if name == "elpv":
        table = pd.read_csv(data / "elpv/labels.csv")
        pairs = [(data / "elpv" / row.path, row.label) for row in table.itertuples()]
    elif name == "textures":
        pairs = [(path, path.stem.split("_")[0]) for path in sorted(data.glob("textures/*"))]
    else:
        folder = data / ("cifar10/train" if name == "cifar10" else f"pacs/{name}")
        pairs = [(path, path.parent.name) for path in peers.files(folder)]
    return [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]


def write_task(data, name, folder):
    own, count = labelled(data, name), TRAINING_IMAGES[name]
    sets = {"train": own[:count], "new": own[count:][:MOST_NEW]}
    if name in DOMAINS:
        others = (labelled(data, other)[: MOST_SHIFTED // 3] for other in DOMAINS if other != name)
        sets["shifted"] = [pair for pairs in others for pair in pairs]
    for split, pairs in sets.items():
        for number, (path, label) in enumerate(pairs):
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / split / label / f"{number}{path.suffix}")


def peer(name, task):
    """The peer gets the largest size that the sweep uses. Finding that fetches the weights."""
    entries = Ingest(sweep_from(task / "train", (), print)).sweep.backbones
    size = max(entry.image_size for entry in entries)
    python = os.environ["AUTOGLUON_PYTHON"] if name == "autogluon" else sys.executable
    printed = subprocess.check_output([python, peers.__file__, name, str(size), task], text=True)
    return json.loads(printed.splitlines()[-1])


def has_a_model(out):
    """Return whether the tables name a result, which is what `export` needs."""
    tables = [out / f"{name}.parquet" for name in ("results", "contributions", "details")]
    return all(map(Path.exists, tables)) and pd.read_parquet(tables[0]).id_accuracy.notna().any()


def sweep(task, name, out, budget, spent=0):
    began, first = time.perf_counter(), None
    line = [*ADAPTSWEEP, "run", task / "train", "--out", out, f"--budget={budget - spent:.0f}s"]
    with (task / f"{name}.log").open("w") as log:
        running = subprocess.Popen(line, stdout=log, stderr=log)
        while running.poll() is None:
            if not (spent or first) and has_a_model(out):
                first = time.perf_counter() - began
            time.sleep(0.5)
    seconds, results = spent + time.perf_counter() - began, adaptsweep.load(out)
    advice, model = results.recommend(), adaptsweep.load_model(results.export(to=task / name))
    found = {"seconds": seconds, "first": first, "chose": f"{advice.protocol} on {advice.backbone}"}
    sets = (folder for folder in (task / "new", task / "shifted") if folder.exists())
    return found | {each.name: model.predict(peers.files(each)).label for each in sets}


def contend(name, task, earlier):
    """Return a contender's row. `earlier` has the rows of those that this task has had."""
    if name.endswith("T"):
        unit = max(earlier.seconds[earlier.contender == "scikit_learn"].item(), LEAST_T)
        spent = max(earlier.seconds[earlier.contender.str.endswith("T")], default=0)
        found = sweep(task, name, task / "out", float(name[:-1]) * unit, spent)
    elif name.startswith("at_"):
        budget = earlier.seconds[earlier.contender == name.removeprefix("at_")].item()
        found = sweep(task, name, task / f"out_{name}", budget)
    else:
        found = peer(name, task)
    for split in found.keys() & {"new", "shifted"}:
        truth = [path.parent.name for path in peers.files(task / split)]
        found[split] = balanced_accuracy_score(truth, found[split])
    return {"task": task.name, "contender": name} | found


def main(data, work, contenders, *tasks):
    data, work = Path(data).resolve(), Path(work).resolve()
    file = work / "results.csv"
    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    for name in tasks or TRAINING_IMAGES:
        if not (work / name).exists():
            write_task(data, name, work / name)
        for contender in contenders.split(","):
            earlier = pd.DataFrame([row for row in rows if row["task"] == name])
            rows.append(contend(contender, work / name, earlier))
            pd.DataFrame(rows).to_csv(file, index=False)
    table = pd.DataFrame(rows)
    print(table.round(3).to_string(index=False))
    print(table.groupby("contender").mean(numeric_only=True).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
