"""A first, commented sweep file for a folder of images."""

import json
import math
import os
from pathlib import Path

from adaptation.data.files import TABLES, read_table
from adaptation.errors import InputError
from orchestrator.inputs.image_sets import take_survey
from orchestrator.spec.data import Data

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_DEFAULT_SPLITS = {"validation": 0.15, "test": 0.2}
_TEMPLATE = """\
# Look at the data with `adaptsweep check`, then start with `adaptsweep run --budget {budget}`.
# A budget ends with the best answer so far, and the same command goes on from there.
#
# Found {images:,} images in {classes} classes, with a median short side of {side} px.
name: {name}

# From fast to strong. Add any timm model, or {{name: resnet50, weights: my-weights.pth}}.
backbone:
  - name: mobilenetv3_large_100.ra_in1k
    label: mobilenet
  - name: convnext_tiny.fb_in22k
    label: convnext
    ft: {{optimizer: adamw, lr: [1e-5, 3e-5, 1e-4]}}
  - name: vit_small_patch14_dinov2.lvd142m
    label: dinov2
    image_size: {patched_size}
    ft: {{optimizer: adamw, lr: [3e-6, 1e-5, 3e-5]}}
image_size: {image_size}

data:
  root: {root}
  train: {train}
  # A source, or a share of train that keeps its class proportions and its groups whole.
  validation: {validation}
  test: {test}
  # The same classes under other conditions. Without them there is no OOD accuracy.
  # ood: [other-camera, {{path: sketches, class_map: {{puppy: dog, blank: null}}}}]
  corruptions: {{samples: {samples}}}  # Spread over the test images and 75 corruptions.
  # Images of none of the classes. Add a folder of real ones: noise is a weak test.
  anomalies: [{{dataset: blobs, limit: 200}}, {{dataset: gaussian, limit: 200}}]

# What the recommendation weighs, what it must meet, and the smallest gaps that matter.
# The objectives are {accuracy}, mca, rms_corrupted and anomaly_auroc, and with data.ood
# also ood_accuracy. Others can be listed, such as latency_ms and parameters.
# objectives: [{accuracy}, latency_ms]
# require: ["latency_ms<=20"]
# Any other margin is 0.01. These figures are noisier, and synthetic anomalies prove little.
margins: {{mca: 0.02, rms_corrupted: 0.05, anomaly_auroc: 0.1}}

# A small grid to begin with. Widen it and run again: only the new steps are done.
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [randaug]  # Also augmix, autoaug, cropflip, cutmix, cutout and mixup.
  insertion: [ft]  # Also lp and both.
  seeds: [0, 1, 2]
# Probes shortlist this many backbones, and only what can still win goes on. `false` runs it all.
race: {{backbones: 2}}

# A list is searched on the validation images. If a rate at its edge wins, `widen` more are tried.
{uneven}search: {{widen: 2{metric}}}
lp: {{epochs: 100, init: zeros, lr: [0.001, 0.003, 0.01, 0.03, 0.1]{weights}}}
# A backbone with no rates of its own gets its family's: SGD with BatchNorm, and AdamW without.
ft: {{epochs: 5{weights}}}
"""
_UNEVEN = 3  # From this ratio of the largest class to the smallest, accuracy misleads.
_FOR_EVEN_CLASSES = {"accuracy": "id_accuracy", "uneven": "", "metric": "", "weights": ""}
_FOR_UNEVEN_CLASSES = {
    "accuracy": "balanced_accuracy",
    "uneven": "# The classes are uneven, so each counts alike, however rare it is.\n",
    "metric": ", metric: balanced_accuracy",
    "weights": ", class_weights: balanced",
}
_PIXELS_A_MINUTE = 2_500_000  # A rough budget: on two cores, the probes take a third of it.


def write_first_sweep(folder: Path, target: Path) -> str:
    """Returns the budget that it suggests."""
    if target.is_dir() or (target.exists() and target.stat().st_size):
        raise InputError(f"{target} exists. Choose another file with --to.")
    folder, beside = folder.resolve(), target.resolve().parent
    if beside.is_relative_to(folder):
        raise InputError(
            f"{target} would be inside {folder}, and data folders are never written to. "
            "Work from another folder, or give --to a path outside it."
        )
    root, sources = _layout(folder)
    survey = take_survey(Data.model_validate({"root": str(root), **sources}), image_size=224)
    side = int(survey.train.listing.table.side.median())
    near = os.path.relpath(root, beside)
    texts = {
        "name": folder.stem,
        "root": str(root) if near.startswith("../..") else near,
        **sources,
    }
    quoted = {key: json.dumps(text, ensure_ascii=False) for key, text in texts.items()}
    sizes = survey.train.listing.table.label.value_counts()
    images = sum(len(part.listing) for _, part in survey.parts)
    image_size = min(max(32 * round(side / 32), 64), 224)
    patched_size = max(28 * math.ceil(image_size / 28), 112)  # DINOv2 takes patches of 14 px.
    minutes = 5 * math.ceil(images * patched_size**2 / _PIXELS_A_MINUTE / 5)
    budget = f"{minutes}m" if minutes < 120 else f"{round(minutes / 60)}h"
    content = _TEMPLATE.format(
        budget=budget,
        images=images,
        classes=len(survey.train.classes),
        side=side,
        image_size=image_size,
        patched_size=patched_size,
        samples=75 * min(max(math.ceil(len(survey.test.listing) / 75), 4), 20),
        **(_DEFAULT_SPLITS | quoted),
        **(_FOR_UNEVEN_CLASSES if sizes.max() >= _UNEVEN * sizes.min() else _FOR_EVEN_CLASSES),
    )
    beside.mkdir(parents=True, exist_ok=True)
    target.write_text(content, encoding="utf-8")
    return budget


def _layout(folder: Path) -> tuple[Path, dict[str, str]]:
    """The root and the sources: splits by their usual names, a table of paths, or class folders."""
    children = [child for child in sorted(folder.glob("[!.]*")) if child.is_dir()]
    tables = [child for child in sorted(folder.glob("[!.]*")) if child.suffix.lower() in TABLES]
    named = {
        child.stem.lower(): child.name for child in [*children, *filter(_lists_images, tables)]
    }
    splits = {
        key: named[name] for key, names in _SPLIT_NAMES.items() for name in names if name in named
    }
    if "train" in splits:
        return folder, splits
    if table := next(filter(_lists_images, tables), None):
        return folder, {"train": table.name}
    return folder.parent, {"train": folder.name}


def _lists_images(table: Path) -> bool:
    try:
        return len(read_table(table, ["path", "label"])) > 0
    except InputError:
        return False
