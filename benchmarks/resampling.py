"""Whether timm's interpolation and crop_pct matter to a probe.

python -m benchmarks.resampling DATA

Each figure is the balanced accuracy of a logistic regression on frozen features, over five folds.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.data import resolve_model_data_config
from torch.nn.functional import interpolate

from adaptation.images.pixels import square
from adaptation.sources.files import list_path

IMAGES = 1000
# Each backbone's side for images that are enlarged, and for those that are reduced.
BACKBONES = {
    "mobilenetv3_large_100.ra_in1k": (64, 64),
    "resnet18.a1_in1k": (64, 64),
    "convnext_tiny.fb_in22k": (64, 64),
    "vit_small_patch14_dinov2.lvd142m": (112, 70),
}
TASKS = {"cifar10/train": 0, "pacs/photo": 1, "elpv/labels.csv": 1}
VARIANTS = {"bilinear": ("bilinear", 1), "bicubic": ("bicubic", 1), "crop": ("bilinear", 0.875)}


def accuracy(model, pixels, labels, size, mode, crop_pct):
    own, margin = resolve_model_data_config(model), round(pixels.shape[-1] * (1 - crop_pct) / 2)
    mean, std = (torch.tensor(own[key]).view(3, 1, 1) for key in ("mean", "std"))
    pixels = pixels[..., margin : -margin or None, margin : -margin or None]
    inputs = interpolate(
        (pixels / 255 - mean) / std, size, mode=mode, antialias=pixels.shape[-1] > size
    )
    with torch.no_grad(), torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        features = torch.cat([model(batch).float() for batch in inputs.split(50)]).numpy()
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced"))
    return cross_val_score(probe, features, labels, scoring="balanced_accuracy").mean()


print("task, backbone:", *VARIANTS)
for task, column in TASKS.items():
    table = list_path(Path(sys.argv[1], task)).table.sample(IMAGES, random_state=0)
    pixels = np.stack([square(path, (32, 96)[column]) for path in table.image])
    pixels, rows = torch.from_numpy(pixels).permute(0, 3, 1, 2), []
    for name, sides in BACKBONES.items():
        size = {"img_size": sides[column]} if "vit" in name else {}
        model = timm.create_model(name, pretrained=True, num_classes=0, **size).eval()
        ways = VARIANTS.values()
        rows.append([accuracy(model, pixels, table.label, sides[column], *way) for way in ways])
        print(f"{task}, {name}:", np.round(rows[-1], 3), flush=True)
    print(f"{task}, mean:", np.mean(rows, axis=0).round(3), flush=True)
