"""The time that the paper's 34 protocols take with one seed, in a sweep and in a plain Tune script.

python -m benchmarks.paper_grid DATA FOLDER IMAGES

DATA is the data root of sweeps/cifar10-small.yaml. Everything is trained on IMAGES images, at fixed
rates. The backbone is ResNet-18 at 64 px, or with CUDA a ResNet-50 with random weights at 224 px.
"""

import subprocess
import sys
import time
from pathlib import Path

import torch

from tests.support import ADAPTSWEEP, SWEEPS, save_random_weights, table


def grid_settings(data, count):
    """The evaluation sets come to at most 16 times the `count` of training images."""
    return [
        f"data.root={Path(data).absolute()}",
        f"data.train.limit={count + count // 4}",
        "data.validation=0.2",
        f"data.test.limit={3 * count}",
        f"data.ood[0].limit={2 * count}",
        f"data.corruptions.limit={count // 9}",
        f"data.anomalies=[{{path: cifar100, limit: {count}}}, {{path: textures, limit: {count}}}]",
        'grid.include=["(LP+vat)+FT", "(LP+vat)+(FT+augmix)", "(LP+vat)+(FT+randaug)"]',
        "grid.seeds=[0]",
        "lp={epochs: 200, lr: 0.01}",
        "ft={epochs: 20, lr: 3e-3, batchnorm: frozen}",
    ]


def timed(*line):
    """Return the seconds that a program takes, and what it prints."""
    began = time.perf_counter()
    finished = subprocess.run(line, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return time.perf_counter() - began, finished.stdout


def run_grid(out, settings):
    """Return the seconds that the sweep takes."""
    overrides = [f"--set={each}" for each in settings]
    return timed(*ADAPTSWEEP, "run", SWEEPS / "cifar10-small.yaml", "--out", out, *overrides)[0]


def on_gpu(folder):
    """Return the settings for CUDA. Their low rates keep random weights from diverging."""
    save_random_weights("resnet50", weights := folder / "resnet50.safetensors")
    backbone = f"backbone={{name: resnet50, weights: {weights}}}"
    return [backbone, "image_size=224", "resources.cpu=null", "lp.lr=1e-4", "ft.lr=1e-6"]


def main(data, folder, count):
    (folder := Path(folder).absolute()).mkdir(parents=True)
    settings = grid_settings(data, int(count)) + (
        on_gpu(folder) if torch.cuda.is_available() else []
    )
    seconds = {}
    for views in ("20", "all"):
        seconds[views] = run_grid(folder / views, [*settings, f"lp.views={views}"])
        accuracy = table(folder / views, "results").id_accuracy.mean(skipna=False)
        kinds = table(folder / views, "steps").groupby("kind").seconds.sum().nlargest(4).round()
        print(f"views {views}: {seconds[views]:.0f} s, mean test accuracy {accuracy:.3f}")
        print(f"  seconds in steps: {kinds.to_dict()}", flush=True)
    plain, said = timed(sys.executable, "-m", "benchmarks.baseline", folder / "all")
    print(f"the plain script: {plain:.0f} s, {said.strip().splitlines()[-1]}")
    for views, spent in seconds.items():
        print(f"views {views}: {plain / spent:.1f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
