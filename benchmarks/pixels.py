"""Augmentation against torchvision's per-image loops, and generating corruptions, on one core.

python -m benchmarks.pixels CLASS_FOLDERS
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from adaptation.augment.augmentations import Augmentations
from adaptation.sources.files import list_path
from adaptation.sources.splits import Splitter
from benchmarks.baseline import PER_IMAGE
from benchmarks.timing import best_seconds
from evaluation.corruptions import CORRUPTIONS, SEVERITIES, corrupt

torch.set_num_threads(1)
pixels = np.concatenate(
    list(Splitter(0).subset(list_path(Path(sys.argv[1])), 1000).fingerprinted().decoded(32))
)
batch, targets = torch.from_numpy(pixels[:256]).permute(0, 3, 1, 2), torch.eye(256)
tensors, pils = list(batch.contiguous()), [Image.fromarray(image) for image in pixels[:256]]


def compare(name):
    ours, theirs = getattr(Augmentations(), name), PER_IMAGE[name](32)
    rng = np.random.default_rng(0)
    jobs = {
        "ours": lambda: ours(batch, targets, rng),
        "PIL": lambda: [theirs(image) for image in pils],
        "tensors": lambda: [theirs(image) for image in tensors],
    }
    seconds = best_seconds(jobs, rounds=7)
    rates = ", ".join(f"{key} {256 / spent:,.0f}" for key, spent in seconds.items())
    ratio = min(seconds["PIL"], seconds["tensors"]) / seconds["ours"]
    print(f"{name}: {ratio:.1f}x ({rates} a second)")


def corrupt_all():
    for name in CORRUPTIONS:
        for severity in SEVERITIES:
            corrupt(pixels, name, severity)


for name in ("augmix", "randaug", "autoaug"):
    compare(name)
print(f"75 corrupted sets of {len(pixels)}: {best_seconds({0: corrupt_all}, 1)[0]:.1f} s")
