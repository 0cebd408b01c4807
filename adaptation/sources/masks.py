"""Detecting segmentation masks and other second views among the images of a class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from adaptation.errors import InputError, first_few, plural
from adaptation.images.pixels import read_image
from adaptation.names import named_as_mask
from adaptation.sources.listing import Listing

_MARKED = re.compile(r"(.+?)([_. -](?:mask|seg|segmentation|gt|label))(?:[_-]?\d+)?", re.I)
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm")
_MASK_COLOURS, _MASK_COVER = 8, 0.85


def _folder_and_stem(path: str) -> tuple[str, str]:
    *_, folder, name = ["", *path.replace("\\", "/").split("/")]
    return folder, name.rpartition(".")[0] or name


def without_masks(listing: Listing) -> Listing:
    """Return the listing less the files that are masks of its other images."""
    paths, labels = list(listing.table.image), list(listing.table.label)
    masks = np.zeros(len(paths), bool)
    for row in _named_as_masks(paths, labels):
        # With no class to tie them, p_mask.jpg may as well be a photograph of p in a mask.
        masks[row] = bool(labels[row]) or _looks_like_mask(paths[row])
    for row in _beside_namesakes(paths):
        masks[row] |= _looks_like_mask(paths[row])
    examples = first_few(list(listing.table.image[masks]), 2)
    return listing.without(
        masks,
        f"left out {plural(masks.sum(), 'mask')} of other images: {examples}. To keep them, give "
        "the source keep_masks: true.",
    )


def _named_as_masks(paths: list[str], labels: list[str]) -> list[int]:
    """Return the rows whose name or folder marks them as the mask of another image of the class."""
    pictures = set()
    by_mark: dict[str, dict[int, tuple[str, str]]] = defaultdict(dict)
    for row, (path, label) in enumerate(zip(paths, labels, strict=True)):
        folder, stem = _folder_and_stem(path)
        marked = _MARKED.fullmatch(stem)
        if folder != label and named_as_mask(folder):
            by_mark[folder][row] = label, marked[1] if marked else stem
        elif marked:
            by_mark[marked[2]][row] = label, marked[1]
        else:
            pictures.add((label, stem))
    return [
        row
        for rows in by_mark.values()
        if 2 * sum(each in pictures for each in rows.values()) > len(rows)
        for row in rows
    ]


def _beside_namesakes(paths: list[str]) -> list[int]:
    """Return the rows of lossless files, such as x.png, that lie beside one such as x.jpg."""
    stems = [path.rpartition(".")[0] for path in paths]
    counts = Counter(stem for stem, _ in set(zip(stems, paths, strict=True)) if stem)
    shared = [row for row, stem in enumerate(stems) if counts[stem] > 1]
    return [row for row in shared if paths[row].lower().endswith(_LOSSLESS)]


def _looks_like_mask(path: str) -> bool:
    """Return whether a few flat colours cover nearly all of an image."""
    try:
        image = read_image(path, "each_image")
    except InputError:  # It is reported with the other unreadable files.
        return False
    counts = sorted(count for count, _ in image.getcolors(256) or ())
    return sum(counts[-_MASK_COLOURS:]) >= _MASK_COVER * image.width * image.height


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
