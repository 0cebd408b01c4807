"""Turning a file, an array or a PIL image into the square of pixels that a sweep stores."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard, TypeVar

import numpy as np
from PIL import Image

from adaptation.errors import InputError
from adaptation.images.decoding import decode
from adaptation.images.deep import DeepImage
from adaptation.images.formats import Unreadable
from adaptation.images.rgb import to_rgb, upright
from adaptation.machine import usable_cpus
from adaptation.settings import Fit, ValueRange

OVERSAMPLING = 4  # A JPEG is decoded at no less than this many times the side that is wanted.
THUMBNAIL = 32
_QUICK = 0.0006  # Seconds for an item. Such work is mostly Python's, and threads only slow it.
_SLOW_IN_A_ROW = 4
_PADDING = (128, 128, 128)

Picture = str | os.PathLike[str] | np.ndarray | Image.Image
Item = TypeVar("Item")
Result = TypeVar("Result")


def is_path(given: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(given, str | os.PathLike)


def as_pictures(given: Picture | Iterable[Picture]) -> list[Picture]:
    """Return one picture or several as a list. An array is split only if it is a stack of them."""
    if isinstance(given, str | os.PathLike | Image.Image):
        return [given]
    if isinstance(given, np.ndarray) and given.ndim in (2, 3):
        if given.ndim == 2 or given.shape[2] <= 4:
            return [given]
        if len(given) == 3:
            raise InputError(
                f"an array of shape {given.shape} may be one image with its channels first, or "
                "three grey ones. Give it as (height, width, 3), or as a list."
            )
    return list(given)


def _from_array(array: np.ndarray) -> Image.Image | DeepImage:
    bands = array.shape[2] if array.ndim == 3 else 1
    if array.ndim in (2, 3) and bands <= 4:
        if array.dtype in (np.uint8, bool):
            with suppress(TypeError):
                return Image.fromarray(array.reshape(array.shape[:2]) if bands == 1 else array)
        # Colours as floats or long integers may be normalised, or of any scale.
        elif array.dtype == np.uint16 or (bands == 1 and array.dtype.kind in "iuf"):
            return DeepImage.of(array)
    raise InputError(
        f"a {array.dtype} array of shape {array.shape} is not an image. "
        "Give uint8 values from 0 to 255, as (height, width, 3)."
    )


def opened(picture: Picture, at_least: int | None = None) -> Image.Image | DeepImage:
    """Return any picture upright and at full depth. A JPEG may be reduced, to `at_least` px."""
    if isinstance(picture, np.ndarray):
        return _from_array(picture)
    if isinstance(picture, Image.Image):
        return upright(picture)
    try:
        return decode(Path(picture), at_least).image
    except Unreadable as cause:
        raise InputError(f"{picture}: {cause}.") from None


def read_image(picture: Picture, value_range: ValueRange = "bit_depth") -> Image.Image:
    """Return any picture upright and in 8-bit RGB."""
    return to_rgb(opened(picture), value_range)


def square(
    picture: Picture, side: int, fit: Fit = "crop", value_range: ValueRange = "bit_depth"
) -> np.ndarray:
    """Return any picture as uint8 pixels (side, side, 3)."""
    return fitted(to_rgb(opened(picture, OVERSAMPLING * side), value_range), side, fit)


def fitted(image: Image.Image, side: int, fit: Fit) -> np.ndarray:
    """Return the image as pixels (side, side, 3): cropped, padded or squashed, as `fit` says."""
    bilinear = Image.Resampling.BILINEAR
    if fit == "pad":
        width, height = (max(round(side * length / max(image.size)), 1) for length in image.size)
        padded = Image.new("RGB", (side, side), _PADDING)
        corner = (side - width) // 2, (side - height) // 2
        padded.paste(image.resize((width, height), bilinear), corner)
        return np.asarray(padded)
    return np.asarray(image.resize((side, side), bilinear, square_box(image.size, fit)))


def square_box(size: tuple[int, int], fit: Fit) -> tuple[int, int, int, int]:
    """Return the box (left, top, right, bottom) that the square shows of an image of this size."""
    width, height = size if fit == "squash" else [min(size) if fit == "crop" else max(size)] * 2
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def own_contrast(image: Image.Image | DeepImage) -> Image.Image:
    """Return 8-bit RGB for judging an image by itself: a deep one fills the whole range."""
    return to_rgb(image, image.extent if isinstance(image, DeepImage) else "bit_depth")


def thumbnail(image: Image.Image) -> np.ndarray:
    """Return the whole image as a small grey square, for finding near copies."""
    small = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.asarray(small.convert("L"))


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[list[Result]]:
    """Yield `work(item)` for all items, in order and in chunks, so that memory stays flat.

    Threads take over once the items prove slow. They are enough, as Pillow releases the GIL.
    """
    threads = usable_cpus()
    size = min(max(len(items) // (16 * threads), 1), 8)
    done = slow = 0
    while done < len(items) and slow < _SLOW_IN_A_ROW:
        results = []
        for item in items[done : done + 8]:
            began = time.perf_counter()
            results.append(work(item))
            slow = slow + 1 if time.perf_counter() - began > _QUICK else 0
            if slow == _SLOW_IN_A_ROW:
                break
        done += len(results)
        yield results
    parts = [items[start : start + size] for start in range(done, len(items), size)]
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(parts), 8 * threads):
            wave = parts[start : start + 8 * threads]
            yield from pool.map(lambda part: [work(item) for item in part], wave)
