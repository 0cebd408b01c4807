"""How many wrong labels `mistakes` finds, when 5% of a set's are flipped at random.

python -m benchmarks.flipped_labels FOLDER [BACKBONE IMAGE_SIZE]

FOLDER holds class folders. Each of three draws is a sweep with one probe.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from adaptation.sources.folders import list_folder
from tests.support import ADAPTSWEEP, table

backbone, size = sys.argv[2:] or ("vit_small_patch14_dinov2.lvd142m", 112)
truth = list_folder(Path(sys.argv[1]).absolute()).table.set_index("image").label.rename_axis("path")
classes, numbers = np.unique(truth, return_inverse=True)

for draw in range(3):
    rng, labels = np.random.default_rng(draw), numbers.copy()
    rows = rng.choice(len(labels), round(0.05 * len(labels)), replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, len(classes), len(rows))) % len(classes)
    with tempfile.TemporaryDirectory() as temporary:
        folder, out = Path(temporary), Path(temporary) / "out"
        pd.DataFrame({"label": classes[labels]}, truth.index).to_csv(folder / "labels.csv")
        sweep = {
            "backbone": backbone,
            "image_size": size,
            "data": {"train": "labels.csv", "corruptions": None},
            "grid": {"protocols": ["LP"], "seeds": [0]},
        }
        (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
        for command in (["run", folder / "sweep.yaml", "--out", out], ["mistakes", out]):
            subprocess.run([*ADAPTSWEEP, *command], check=True, capture_output=True)
        flipped = set(truth.index[rows]) & set(table(out, "splits").query("split == 'train'").path)
        suspects = pd.read_csv(out / "suspects.csv", dtype=str)
    top = suspects.head(len(flipped))
    found = top[top.path.isin(flipped)]
    mended = sum(truth[found.path].to_numpy() == found.suggested)
    print(
        f"{len(found)} of {len(flipped)} flipped training images ({len(found) / len(flipped):.0%}) "
        f"are among the first {len(flipped)} of {len(suspects)} suspects; the suggestion is right "
        f"for {mended}.",
        flush=True,
    )
