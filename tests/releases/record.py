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

import pandas as pd
from safetensors.torch import save_file

from tests.support import random_weights, write_classes

SWEEP = """\
backbone: {name: test_resnet, weights: weights.safetensors}
image_size: 32
data:
  train: train
  test: test
  ood: [shift, larger]
  corruptions: {limit: 3}
  anomalies: [odd, {dataset: blobs, limit: 6}]
grid:
  protocols: [LP]
  augmentations: [augmix, autoaug, cropflip, cutmix, cutout, mixup, randaug, vat]
  include: [FT, LP+FT, FT+mixup, "(LP+vat)+(FT+randaug)", "WiSE(LP+FT)"]
  seeds: [0, 1]
lp: {epochs: 30, lr: [0.03, 0.3], views: 2}
ft: {epochs: 3, lr: [0.01, 1e12], batch_size: 16, batchnorm: [train, frozen]}
adversarial: {limit: 6, steps: 2}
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

    write_classes(folder / "train", ["a", "b", "c"], 14, seed=0)
    write_classes(folder / "test", ["a", "b", "c"], 5, seed=1)
    write_classes(folder / "shift", ["b", "c"], 4, seed=2)
    write_classes(folder / "larger", ["a", "b"], 3, seed=3, side=48)
    write_classes(folder / "odd", ["x"], 5, seed=4)
    save_file(sparse_weights(), folder / "weights.safetensors")
    (folder / "sweep.yaml").write_text(SWEEP)

    adaptsweep("run", folder / "sweep.yaml", "--out", folder / "out")
    adaptsweep("export", folder / "out", "LP+FT", "--to", folder / "model")
    predictions = adaptsweep("predict", folder / "model", folder / "test", folder / "odd")
    (folder / "predictions.csv").write_text(predictions.replace(f"{folder}/", ""))

    keys = sorted(pd.read_parquet(folder / "out/steps.parquet").key)
    Path(__file__).with_name(f"{name}.keys").write_text("\n".join(keys) + "\n")
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz", preset=9) as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(sys.argv[1]), sys.argv[2], Path(temporary))
