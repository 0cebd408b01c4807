"""Detecting segmentation masks and other second views among the images of a class."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations

from adaptation.names import named_as_mask

_MARKED = re.compile(r"(.+?)([_. -](?:mask|seg|segmentation|gt|label))(?:[_-]?\d+)?", re.I)


def _folder_and_stem(path: str) -> tuple[str, str]:
    *_, folder, name = ["", *path.replace("\\", "/").split("/")]
    return folder, name.rpartition(".")[0] or name


def mask_patterns(paths: Iterable[str], labels: Iterable[str]) -> list[str]:
    """Return patterns for `exclude` that match masks: files named as the mask of another image."""
    pictures, masks = set(), defaultdict(list)
    for path, label in zip(paths, labels, strict=True):
        folder, stem = _folder_and_stem(path)
        marked = _MARKED.fullmatch(stem)
        if folder != label and named_as_mask(folder):
            masks[glob.escape(folder)].append((label, marked[1] if marked else stem))
        elif marked:
            masks[f"*{marked[2]}[._0-9-]*"].append((label, marked[1]))
        else:
            pictures.add((label, stem))
    return [
        pattern
        for pattern, found in masks.items()
        if 2 * sum(each in pictures for each in found) > len(found)
    ]


def twin_folders(paths: Iterable[str], labels: Iterable[str]) -> tuple[str, str] | None:
    """Return two subfolders that every class has, with mostly the same file names, or None."""
    held: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for path, label in zip(paths, labels, strict=True):
        folder, stem = _folder_and_stem(path)
        held[folder].add((label, stem))
    classes = {label for files in held.values() for label, _ in files}
    sizes = Counter({folder: len(files) for folder, files in held.items()})
    common = [f for f, _ in sizes.most_common(6) if {label for label, _ in held[f]} == classes]
    for first, second in combinations(sorted(common), 2):
        if len(held[first] & held[second]) >= 0.8 * max(sizes[first], sizes[second]):
            return first, second
    return None
