"""Writing a first, commented sweep file for a folder of images."""

import math
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from textwrap import wrap

from adaptation.errors import InputError, first_few, plural
from adaptation.names import split_named
from adaptation.sources.files import existing
from adaptation.sources.folders import scan
from adaptation.sources.listing import ID
from orchestrator.init.discovery import discover, discover_table
from orchestrator.init.layout import DetectedLayout, as_yaml
from orchestrator.inputs.splits import Splits, read_splits
from orchestrator.spec.data import Data

_DEFAULT_SPLITS = {"validation": 0.15, "test": 0.2}
_NO_OOD = "# ood: [other-camera, {path: sketches, class_map: {puppy: dog, blank: null}}]"
_TEMPLATE = """\
# Look at the data with `adaptsweep check`, then start with `adaptsweep run --budget {budget}`.
# A budget ends with the best answer so far, and the same command goes on from there.
#
{account}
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
    ft: {{optimizer: adamw, lr: [3e-5, 1e-4, 3e-4], warmup: 0.1, layer_decay: 0.75}}
image_size: {image_size}

data:
  root: {root}
  train: {train}
  # A source, or a fraction of train that keeps its class proportions and its groups whole.
  validation: {validation}
  test: {test}
  # The same classes under other conditions. Without them there is no OOD accuracy.
  {ood}
  fit: crop  # The centre square. pad and squash keep the whole of a long image.
  corruptions: {{samples: {samples}}}  # Spread over the test images and 75 corruptions.
  # Images of none of the classes. Add a folder of real ones: noise is a weak test.
  anomalies: [{{dataset: blobs, limit: 200}}, {{dataset: gaussian, limit: 200}}]

# Also max_logit, energy, knn and mahalanobis. None is best everywhere; the report compares them.
anomaly: {{score: msp, false_alarms: 0.05}}

# What the recommendation weighs, what it must meet, and the smallest gaps that matter.
# The objectives are {accuracy}, mca, rms_corrupted and anomaly_auroc, and with data.ood
# also ood_accuracy. Others can be listed, such as worst_group_accuracy and latency_ms.
# objectives: [{accuracy}, latency_ms]
# require: ["latency_ms<=20"]
# Any other margin is 0.01. These metrics are noisier, and synthetic anomalies prove little.
margins: {{mca: 0.02, rms_corrupted: 0.05, anomaly_auroc: 0.1}}

# A small grid to begin with. Widen it and run again: only the new steps are done.
grid:
  protocols: [LP, FT, LP+FT]  # Also LP+Last, LP+LoRA, and LP+DFR for the worst subgroup.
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
    "uneven": "# The classes are uneven, so each is weighted equally, however rare it is.\n",
    "metric": ", metric: balanced_accuracy",
    "weights": ", class_weights: balanced",
}
_PIXELS_A_MINUTE = 2_500_000  # A rough budget: on two cores, the probes take a third of it.


@dataclass(frozen=True)
class FirstSweep:
    """What `init` tells the user: an `account` of what it used and left out, and a `budget`."""

    account: list[str]
    budget: str


def write_first_sweep(given: Path, target: Path) -> FirstSweep:
    """Write a sweep file at `target` for the folder or table `given`."""
    if target.is_dir() or (target.exists() and target.stat().st_size):
        raise InputError(f"{target} exists. Choose another file with --to.")
    given, beside = existing(given).resolve(), target.resolve().parent
    if beside.is_relative_to(given):
        raise InputError(
            f"{target} would be inside {given}, and data folders are never written to. "
            "Work from another folder, or give --to a path outside it."
        )
    if given.is_dir():
        contents = scan(given)
        layout, present = discover(given, contents), [given / name for name in contents.images]
        root = _named_from_above(given, layout)
    else:
        root, layout, present = given.parent, discover_table(given), []
    splits = _read_splits(root, layout)
    account = [*_describe(splits, layout), *layout.notes, *_left_out(given, present, splits)]
    near = os.path.relpath(root, beside)
    values = {"name": given.stem, "root": str(root) if near.startswith("../..") else near}
    texts = {key: as_yaml(v) for key, v in (_DEFAULT_SPLITS | values | layout.splits).items()}
    texts["ood"] = f"ood: {as_yaml(layout.ood)}" if layout.ood else _NO_OOD
    notes = (wrap(_printable(note), 98, subsequent_indent="  ") for note in account)
    texts["account"] = "\n".join(f"# {line}" for lines in notes for line in lines)
    texts |= _sized_for(splits)
    beside.mkdir(parents=True, exist_ok=True)
    target.write_text(_TEMPLATE.format(**texts), encoding="utf-8")
    return FirstSweep(account, texts["budget"])


def _named_from_above(folder: Path, layout: DetectedLayout) -> Path:
    """Return `data.root`. If the folder itself holds the classes, that is its parent.

    The sources' paths in `layout` are then changed from "." to the folder's name.
    """
    if any(source["path"] != "." for source in layout.splits.values()):
        return folder
    for source in layout.splits.values():
        source["path"] = folder.name
    return folder.parent


def _read_splits(root: Path, layout: DetectedLayout) -> Splits:
    try:
        return read_splits(
            Data.model_validate({"root": str(root), "ood": layout.ood, **layout.splits}), 224
        )
    except InputError as error:
        tried = [f"  {split}: {as_yaml(source)}" for split, source in layout.splits.items()]
        lines = [str(error), f"No sweep file was written. From {root}, it would have read:"]
        raise InputError("\n".join([*lines, *tried, *layout.notes])) from None


def _describe(splits: Splits, layout: DetectedLayout) -> list[str]:
    train, images = splits.train, sum(len(split.listing) for _, split in splits.with_roles)
    lines = [
        f"Found {images:,} images with a median short side of "
        f"{train.listing.table.side.median():.0f} px, in {len(train.classes)} classes: "
        f"{first_few(train.classes, 10)}."
    ]
    for split in (train, splits.validation, splits.test):
        origin = "split from the training images"
        if source := layout.splits.get(split.name):
            origin = f"from {source['path']}"
        lines.append(f"{split.name}: {plural(len(split.listing), 'image')}, {origin}.")
    for name in (name.removeprefix(ID) for name in train.listing.table if name.startswith(ID)):
        lines.append(
            f"The column {as_yaml(name)} repeats. If images with one value must not be split "
            f"apart, as a patient's, add group: {as_yaml(name)} to columns."
        )
    return lines


def _left_out(root: Path, present: list[Path], splits: Splits) -> list[str]:
    """Return a note that counts the folder's images that are in no set, if there are any."""
    used = {
        os.path.normpath(path)
        for _, split in splits.with_roles
        for path in split.listing.table.image
    }
    unused = [path.relative_to(root).as_posix() for path in present if str(path) not in used]
    if not unused:
        return []
    places = dict.fromkeys(posixpath.dirname(name) or name for name in unused)
    note = f"Left out {plural(len(unused), 'image')}: {first_few(list(places))}."
    if tests := [place for place in places if split_named(posixpath.basename(place)) == "test"]:
        note += f" With no labels, {tests[0]} can go to `adaptsweep predict` once there is a model."
    return [note]


def _printable(text: str) -> str:
    """Replace control characters by spaces, as YAML allows none even in a comment."""
    return "".join(each if each.isprintable() else " " for each in text)


def _sized_for(splits: Splits) -> dict[str, str]:
    """Return the template's values that depend on the number, size and classes of the images."""
    table = splits.train.listing.table
    image_size = min(max(32 * round(int(table.side.median()) / 32), 64), 224)
    patched_size = max(28 * math.ceil(image_size / 28), 112)  # DINOv2 takes patches of 14 px.
    images = sum(len(split.listing) for _, split in splits.with_roles)
    minutes = 5 * math.ceil(images * patched_size**2 / _PIXELS_A_MINUTE / 5)
    sizes = table.label.value_counts()
    return {
        "budget": f"{minutes}m" if minutes < 120 else f"{round(minutes / 60)}h",
        "image_size": str(image_size),
        "patched_size": str(patched_size),
        "samples": str(75 * min(max(math.ceil(len(splits.test.listing) / 75), 4), 20)),
        **(_FOR_UNEVEN_CLASSES if sizes.max() >= _UNEVEN * sizes.min() else _FOR_EVEN_CLASSES),
    }
