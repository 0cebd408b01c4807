"""Map-style datasets of (image, label), such as torchvision's."""

import hashlib
import os
from typing import Any

import numpy as np
from PIL import Image

from adaptation.errors import InputError, prefix_errors
from adaptation.images.deep import DeepImage
from adaptation.images.fingerprints import Fingerprint, described
from adaptation.images.pixels import opened, own_contrast

_REREAD = 16  # Items that are read twice at once, to catch a random transform before any work.


class DatasetImages:
    """Reads a dataset's items as images, one at a time.

    It uses one thread, as a dataset need not be thread-safe.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._classes = dataset, _class_names(dataset)
        self.labels: list[str] = []
        self.fingerprints: list[Fingerprint] = []
        if not len(dataset):
            raise InputError("the dataset is empty.")
        for row in range(len(dataset)):
            image, label = self._item(row)
            self.labels.append(label)
            self.fingerprints.append(described(image)[0]._replace(digest=_digest(image)))
        for row in range(min(len(dataset), _REREAD)):
            self.image(row)

    def image(self, row: int) -> Image.Image | DeepImage:
        image, _ = self._item(row)
        if _digest(image) != self.fingerprints[row].digest:
            raise InputError(
                f"item {row} is another image each time that it is read. Take the random "
                "transforms out of the dataset: the sweep does its own augmenting."
            )
        return image

    def _item(self, row: int) -> tuple[Image.Image | DeepImage, str]:
        """Return an item's image and class. The class is empty if the item is an image alone."""
        with prefix_errors(f"item {row}"):
            try:
                item = self._dataset[row]
            except Exception as error:
                raise InputError(f"reading it raised {error!r}. Fix or remove it.") from None
            paired = isinstance(item, tuple | list) and len(item) == 2
            image, label = item if paired else (item, None)
            return _opened(image), self._class_of(label)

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


def _opened(image: Any) -> Image.Image | DeepImage:
    if isinstance(image, str | os.PathLike | Image.Image):
        return opened(image)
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
    return opened(values)


def _digest(image: Image.Image | DeepImage) -> str:
    pixels = image.values if isinstance(image, DeepImage) else np.asarray(own_contrast(image))
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:32]
