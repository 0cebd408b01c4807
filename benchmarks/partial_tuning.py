"""The speed of Last and LoRA against FT, and the bytes that a whole run of each stores.

python -m benchmarks.partial_tuning CLASS_FOLDERS [BACKBONE] [IMAGE_SIZE]

Each trains on 256 images on one thread. The seeds take turns, so that a busy host slows all alike.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
import yaml

from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from tests.support import run_here

folder, *given = sys.argv[1:]
backbone, size = (*given, *("vit_small_patch14_dinov2.lvd142m", 112)[len(given) :])
ONCE = {"epochs": 1, "batch_size": 32, "optimizer": "adamw", "lr": 1e-5}
SWEEP = {
    "backbone": backbone,
    "image_size": int(size),
    "data": {
        "train": {"path": str(Path(folder).resolve()), "limit": 320},
        "validation": 0.1,
        "test": 0.1,
        "corruptions": None,
    },
    "grid": {"protocols": ["FT", "Last", "LoRA"]},
    "ft": ONCE | {"batchnorm": "frozen"},
    "last": ONCE | {"batchnorm": "frozen"},
    "lora": ONCE,
}

torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as work:
    file, out = Path(work, "sweep.yaml"), Path(work, "out")
    file.write_text(yaml.safe_dump(SWEEP))
    run_here(file, out)
    sweep = StoredSweep(Output(str(out)))
    records, rows = sweep.records, []
    for run in sweep.schedule.graph.runs:
        own = [records[step.key] for step in (run.model, run.evaluation, *run.evaluation.substeps)]
        stored = sum(file.size for record in own for file in record.files.values())
        speed = run.model.train.count / records[run.model.key].seconds
        rows.append({"protocol": str(run.protocol), "images/s": speed, "MB": stored / 1e6})
table = pd.DataFrame(rows).groupby("protocol", sort=False).median()
print(table.join((table / table.loc["FT"]).add_suffix(" against FT")).round(3))
