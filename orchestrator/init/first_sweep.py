"""Writing a first, commented sweep file for a folder of images."""

import math
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from textwrap import wrap
from typing import Any

from adaptation.errors import InputError, first_few, plural
from adaptation.names import SPLITS, split_named, words
from adaptation.sources.files import existing
from adaptation.sources.folders import scan
from orchestrator.init.discovery import discover, discover_table
from orchestrator.init.layout import DetectedLayout, as_yaml
from orchestrator.inputs.splits import Splits, read_splits
from orchestrator.spec.data import Data
from orchestrator.spec.defaults import LARGEST_SIZE

_TEMPLATE = """\
# Look at the data with `adaptsweep check`, then start with `adaptsweep run --budget {budget}`.
# A budget ends with the best answer so far, and the same command goes on from there.
#
{account}
name: {name}
data:
{data}
  # Further sets: the same classes under other conditions, and images of none of the classes.
  # {ood}anomalies: [clutter]

# Every other key has a default that suits the data, and `adaptsweep plan` shows what will run.
# For example, to choose otherwise:
#
# backbone: [resnet50.a1_in1k, {{name: resnet50, weights: my-weights.pth, label: mine}}]
# image_size: 224
# objectives: [id_accuracy, latency_ms]
# require: ["latency_ms<=20"]
# grid: {{protocols: [LP, LP+Last, LP+LoRA], augmentations: [augmix, mixup], seeds: [0, 1]}}
# race: true
"""
_NO_OOD = "ood: [other-camera, {path: sketches, class_map: {puppy: dog, blank: null}}]\n  # "
_SECONDS_AN_IMAGE = 1.5  # What two cores need for the probes and one fine-tuned model.
_GENERIC = {"data", "dataset", "images", "imgs", "labels", "metadata", "annotations", "raw"}


@dataclass(frozen=True)
class DetectedData:
    """The sweep for a folder or a table: its `name`, and its sources, which start at `root`.

    `images` are all those of a folder, whether they are used or not.
    """

    name: str
    root: Path
    layout: DetectedLayout
    images: list[Path]

    @property
    def data(self) -> dict[str, Any]:
        """The sweep's `data` section."""
        ood = {"ood": self.layout.ood} if self.layout.ood else {}
        splits = {name: self.layout.splits[name] for name in SPLITS if name in self.layout.splits}
        return {"root": str(self.root), **splits, **ood}


@dataclass(frozen=True)
class FirstSweep:
    """What `init` tells the user: an `account` of what it used and left out, and a `budget`."""

    account: list[str]
    budget: str


def detect(given: Path) -> DetectedData:
    """Return the sweep for a folder or a table."""
    given = existing(given).resolve()
    if not given.is_dir():
        return DetectedData(_name(given.with_suffix("")), given.parent, discover_table(given), [])
    contents = scan(given)
    layout, images = discover(given, contents), [given / name for name in contents.images]
    return DetectedData(_name(given), _named_from_above(given, layout), layout, images)


def _name(path: Path) -> str:
    """Return the path's last part, after its parent's name if many data sets would share it."""
    generic = split_named(path.name) or _GENERIC.issuperset(words(path.name) or ["?"])
    return f"{_name(path.parent)}-{path.name}" if generic and path.parent.name else path.name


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
    found = detect(given)
    splits, layout = _read_splits(found), found.layout
    account = [*_describe(splits, layout), *layout.notes, *splits.notes]
    account += _left_out(given, found.images, splits)
    near = os.path.relpath(found.root, beside)
    data = found.data | ({} if near.startswith("../..") else {"root": near})
    notes = (wrap(_printable(note), 98, subsequent_indent="  ") for note in account)
    text = _TEMPLATE.format(
        budget=(budget := _budget(splits)),
        account="\n".join(f"# {line}" for lines in notes for line in lines),
        name=as_yaml(found.name),
        data="\n".join(f"  {key}: {as_yaml(value)}" for key, value in data.items()),
        ood="" if layout.ood else _NO_OOD,
    )
    beside.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    return FirstSweep(account, budget)


def _named_from_above(folder: Path, layout: DetectedLayout) -> Path:
    """Return `data.root`. If the folder itself holds the classes, that is its parent.

    The sources' paths in `layout` are then changed from "." to the folder's name.
    """
    if any(source["path"] != "." for source in layout.splits.values()):
        return folder
    for source in layout.splits.values():
        source["path"] = folder.name
    return folder.parent


def _read_splits(found: DetectedData) -> Splits:
    root, layout = found.root, found.layout
    try:
        return read_splits(Data.model_validate(found.data), LARGEST_SIZE)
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
    for split in splits.main:
        origin = "split from the training images"
        if source := layout.splits.get(split.name):
            origin = f"from {source['path']}"
        lines.append(f"{split.name}: {plural(len(split.listing), 'image')}, {origin}.")
    if splits.folds:
        lines.append(f"Models are compared by cross-validation, in {splits.folds} folds.")
    if splits.facts.uneven:
        lines.append("The classes are uneven, so each counts alike, however rare it is.")
    if train.fit != "crop":
        lines.append("The images are long, so each is squashed into a square, and not cropped.")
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


def _budget(splits: Splits) -> str:
    images = sum(len(split.listing) for _, split in splits.with_roles)
    minutes = 5 * math.ceil(images * _SECONDS_AN_IMAGE / 60 / 5)
    return f"{minutes}m" if minutes < 120 else f"{round(minutes / 60)}h"
