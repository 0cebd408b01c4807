"""Record what a release stores, as the fixture that every later release must open.

python -m tests.releases.record CHECKOUT NAME

CHECKOUT holds the release's source, and is all that runs. NAME.tar.xz gets a sweep with its images
and weights, its output, an exported model and that model's predictions. NAME.keys gets the keys.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.torch import save_file

from tests.support import frame_of, random_weights, write_classes

SWEEP = """\
backbone:
  - {name: test_resnet, weights: weights.safetensors, label: large}
  - {name: test_resnet, weights: weights.safetensors, label: small, image_size: 16}
image_size: 32
precision: fp32
data:
  train: train.csv
  test: test.csv
  validation: 0.4
  ood: [shift, larger]
  fit: pad
  corruptions: {samples: 75}
  anomalies: [odd, {dataset: blobs, limit: 6}]
anomaly: {score: knn}
grid:
  protocols: [LP, LP+FT]
  include: [LP+cutmix, FT+mixup, LP+Last, LP+LoRA, LP+DFR, "WiSE(LP+FT)"]
  seeds: [0, 1]
race: true
lp: {epochs: 30, lr: [0.03, 0.3], views: 2, class_weights: balanced}
ft: {epochs: 3, lr: [0.001, 1e12], batch_size: 16, batchnorm: frozen, warmup: 0.1}
last: {epochs: 2, lr: 0.001, batchnorm: frozen}
lora: {epochs: 2, lr: 0.001}
dfr: {c: [0.3, 1], draws: 2}
adversarial: {limit: 6, steps: 2}
depth: {neighbours: 3}
"""
LIVE_CHANNELS = 8


def sparse_weights():
    """Most channels are zero and stay so in training, so that each model packs into little."""
    weights = random_weights("test_resnet")
    for name, tensor in weights.items():
        if tensor.dim() == 4:
            tensor[:, LIVE_CHANNELS:] = 0
            tensor *= 3
        if tensor.dim() and not name.endswith("running_var"):
            tensor[LIVE_CHANNELS:] = 0
    return weights


def record(checkout, name, folder):
    def adaptsweep(*arguments):
        line = [sys.executable, "-m", "orchestrator", *arguments]
        return subprocess.check_output(line, cwd=checkout, text=True)

    for split, count, seed in (("train", 20, 0), ("test", 6, 1)):
        frame = frame_of(write_classes(folder / split, ["a", "b", "c"], count, seed))
        frame["path"] = [path.relative_to(folder) for path in frame.path]
        frame["subgroup"] = np.resize(["north", "south"], len(frame))
        frame.to_csv(folder / f"{split}.csv", index=False)
    write_classes(folder / "shift", ["b", "c"], 4, seed=2)
    write_classes(folder / "larger", ["a", "b"], 3, seed=3, side=48)
    write_classes(folder / "odd", ["x"], 5, seed=4)
    save_file(sparse_weights(), folder / "weights.safetensors")
    (folder / "sweep.yaml").write_text(SWEEP)

    adaptsweep("run", folder / "sweep.yaml", "--out", folder / "out")
    adaptsweep("export", folder / "out", "LP+Last", "--backbone", "large", "--to", folder / "model")
    predictions = adaptsweep("predict", folder / "model", folder / "test", folder / "odd")
    (folder / "predictions.csv").write_text(predictions.replace(f"{folder}/", ""))

    keys = sorted(pd.read_parquet(folder / "out/steps.parquet").key)
    Path(__file__).with_name(f"{name}.keys").write_text("\n".join(keys) + "\n")
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz", preset=9) as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(sys.argv[1]), sys.argv[2], Path(temporary))
