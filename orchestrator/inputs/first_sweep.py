"""A first, commented sweep file for a folder of images."""

import json
import os
from pathlib import Path

from adaptation.data.files import TABLES, read_table
from adaptation.errors import InputError
from orchestrator.inputs.image_sets import take_survey
from orchestrator.spec.sweep import Data

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_DEFAULT_SPLITS = {"validation": 0.15, "test": 0.2}
_TEMPLATE = """\
# Look at the data with `adaptsweep check`, then start with `adaptsweep run`.
#
# Found {images:,} images in {classes} classes, with a median short side of {side} px.
name: {name}

# Any timm model, mocov2_resnet50, or {{name: resnet50, weights: my-weights.pth}}.
backbone: resnet18.a1_in1k
image_size: {image_size}

data:
  root: {root}
  train: {train}
  # A source, or a share of train that keeps its class proportions and its groups whole.
  validation: {validation}
  test: {test}
  # The same classes under other conditions. Without them there is no OOD accuracy.
  # ood: [other-camera, {{path: sketches, class_map: {{puppy: dog, blank: null}}}}]
  corruptions: {{limit: 50}}  # Test images, each corrupted in 75 ways.
  # Images of none of the classes. Add a folder of real ones: noise is a weak test.
  anomalies: [{{dataset: blobs, limit: 200}}, {{dataset: gaussian, limit: 200}}]

# What the recommendation weighs, what it must meet, and the smallest gaps that matter.
# If you list the objectives and have data.ood, list ood_accuracy too.
{aims}
# require: ["id_accuracy>=0.9"]
# margins: {{mca: 0.02}}  # Any other is 0.01.

# A small grid to begin with. Widen it and run again: only the new steps are done.
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [randaug]  # Also augmix, autoaug, cropflip, cutmix, cutout and mixup.
  insertion: [ft]  # Also lp and both.
  seeds: [0]  # Three seeds let the report count their noise too.

# A list is searched on the validation images. If a rate at its edge wins, `widen` more are tried.
search: {{widen: 2{metric}}}
lp: {{epochs: 100, lr: [0.003, 0.01, 0.1, 1]{weights}}}
ft: {{epochs: 5, lr: [1e-4, 1e-3, 1e-2], batchnorm: [train, frozen]{weights}}}
"""
_UNEVEN = 3  # From this ratio of the largest class to the smallest, accuracy misleads.
_FOR_EVEN_CLASSES = {
    "aims": "# objectives: [id_accuracy, mca, rms_corrupted, anomaly_auroc]",
    "metric": "",
    "weights": "",
}
_FOR_UNEVEN_CLASSES = {
    "aims": "# The classes are uneven, so here and below each counts alike, however rare it is.\n"
    "objectives: [balanced_accuracy, mca, rms_corrupted, anomaly_auroc]",
    "metric": ", metric: balanced_accuracy",
    "weights": ", class_weights: balanced",
}


def write_first_sweep(folder: Path, target: Path) -> None:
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
    content = _TEMPLATE.format(
        images=sum(len(part.listing) for _, part in survey.parts),
        classes=len(survey.train.classes),
        side=side,
        image_size=min(max(32 * round(side / 32), 64), 224),
        **(_DEFAULT_SPLITS | quoted),
        **(_FOR_UNEVEN_CLASSES if sizes.max() >= _UNEVEN * sizes.min() else _FOR_EVEN_CLASSES),
    )
    beside.mkdir(parents=True, exist_ok=True)
    target.write_text(content, encoding="utf-8")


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
