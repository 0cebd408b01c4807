"""Map-style datasets of (image, label), such as torchvision's."""

import hashlib
import os
from typing import Any

import numpy as np
from PIL import Image

from adaptation.errors import InputError, prefix_errors
from adaptation.images.fingerprints import Fingerprint, is_blank
from adaptation.images.pixels import rgb_image

_REREAD = 16  # Items that are read twice at once, to catch a random transform before any work.


class DatasetImages:
    """Reads a dataset's items as uint8 RGB arrays, one at a time.

    It uses one thread, as a dataset need not be thread-safe.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._classes = dataset, _class_names(dataset)
        self.labels: list[str] = []
        self.fingerprints: list[Fingerprint] = []
        if not len(dataset):
            raise InputError("the dataset is empty.")
        for row in range(len(dataset)):
            pixels, label = self._item(row)
            self.labels.append(label)
            self.fingerprints.append(_fingerprint(pixels))
        for row in range(min(len(dataset), _REREAD)):
            self.pixels(row)

    def pixels(self, row: int) -> np.ndarray:
        pixels, _ = self._item(row)
        if _fingerprint(pixels) != self.fingerprints[row]:
            raise InputError(
                f"item {row} is another image each time that it is read. Take the random "
                "transforms out of the dataset: the sweep does its own augmenting."
            )
        return pixels

    def _item(self, row: int) -> tuple[np.ndarray, str]:
        """Return an item's pixels and class. The class is empty if the item is an image alone."""
        with prefix_errors(f"item {row}"):
            try:
                item = self._dataset[row]
            except Exception as error:
                raise InputError(f"reading it raised {error!r}. Fix or remove it.") from None
            paired = isinstance(item, tuple | list) and len(item) == 2
            image, label = item if paired else (item, None)
            return _rgb_pixels(image), self._class_of(label)

    def _class_of(self, label: Any) -> str:
        if label is None:
            return ""
        values = np.asarray(label)
        if values.size != 1 or values.dtype == object:
            raise InputError(f"its label is {label!r:.60}. Give one class, by name or by number.")
        value = values.item()
        named = type(value) is int and 0 <= value < len(self._classes)
        return str(self._classes[value] if named else value).strip()


def _class_names(dataset: Any) -> list[Any]:
    """Return torchvision's `classes`, or none if a `target_transform` may change the labels."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # A Subset.
        return _class_names(dataset.dataset)
    if getattr(dataset, "target_transform", None):
        return []
    return list(getattr(dataset, "classes", []))


def _rgb_pixels(image: Any) -> np.ndarray:
    if isinstance(image, str | os.PathLike | Image.Image):
        return np.asarray(rgb_image(image))
    if not hasattr(image, "__array__"):
        raise InputError(
            f"it holds a {type(image).__name__} where an image should be. Give (image, label), "
            "with a PIL image, an array, a tensor or a path."
        )
    values = np.asarray(image)
    if values.ndim == 3 and len(values) <= 4 < values.shape[2]:  # Channels first, as in torch.
        values = values.transpose(1, 2, 0)
    if values.dtype.kind == "f":
        if not 0 <= values.min() <= values.max() <= 1 + 1e-6:
            raise InputError(
                f"its values run from {values.min():.3g} to {values.max():.3g}, not within 0 to 1. "
                "Take Normalize out of the dataset: the sweep normalises for its backbone."
            )
        values = (255 * values).round().astype(np.uint8)
    return np.asarray(rgb_image(values))


def _fingerprint(pixels: np.ndarray) -> Fingerprint:
    digest = hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()
    image = Image.fromarray(pixels)
    return Fingerprint(digest[:32], *image.size, is_blank(image))
