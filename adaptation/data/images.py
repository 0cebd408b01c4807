"""Decoding: any common image file to the square RGB pixels that a sweep stores."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from adaptation.errors import InputError

MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules.

Picture = str | os.PathLike[str] | np.ndarray | Image.Image
Item = TypeVar("Item")
Result = TypeVar("Result")


def read_image(path: str | os.PathLike[str], at_least: int | None = None) -> Image.Image:
    """An image upright and in RGB. A JPEG may be decoded smaller, down to `at_least` px."""
    return _decode(Path(path), at_least)[0]


def short_side(path: Path) -> int:
    """The short side of an image, once it is known to decode to its end."""
    return _decode(path, at_least=1)[1]


def _decode(path: Path, at_least: int | None) -> tuple[Image.Image, int]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            side = min(image.size)
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels")
            if at_least:
                image.draft(None, (at_least, at_least))
            return to_rgb(image), side
    except UnidentifiedImageError:
        cause = "not a JPEG, PNG, WebP, TIFF, BMP, GIF, PPM, AVIF or JPEG 2000 image"
        raise InputError(f"{path}: {cause if path.stat().st_size else 'empty file'}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def to_rgb(image: Image.Image) -> Image.Image:
    """Follow EXIF orientation, stretch deep greys over 0 to 255, and put transparency on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float64))
        values = (values - values.min()) * (255 / (np.ptp(values) or 1))
        image = Image.fromarray(values.round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def as_pictures(given: Picture | Iterable[Picture]) -> list[Picture]:
    """One picture, or several. An array is one unless its first axis counts pictures."""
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


def _from_array(array: np.ndarray) -> Image.Image:
    grey = array[:, :, 0] if array.shape[2:] == (1,) else array
    if array.ndim in (2, 3):
        with suppress(TypeError):
            return Image.fromarray(grey)
    raise InputError(
        f"a {array.dtype} array of shape {array.shape} is not an image. "
        "Give uint8 values from 0 to 255, as (height, width, 3)."
    )


def rgb_image(picture: Picture, at_least: int | None = None) -> Image.Image:
    if isinstance(picture, np.ndarray):
        picture = _from_array(picture)
    return to_rgb(picture) if isinstance(picture, Image.Image) else read_image(picture, at_least)


def square(picture: Picture, side: int) -> np.ndarray:
    """Pixels (side, side, 3): the centre square, resized with antialiased bilinear filtering."""
    image = rgb_image(picture, at_least=4 * side)
    short = min(image.size)
    left, top = (image.width - short) // 2, (image.height - short) // 2
    box = (left, top, left + short, top + short)
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, box))


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[list[Result]]:
    """Results in order, a chunk at a time so that memory stays flat. Pillow releases the GIL."""
    threads = os.cpu_count() or 1
    parts = [items[start : start + 32] for start in range(0, len(items), 32)]
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(parts), 4 * threads):
            wave = parts[start : start + 4 * threads]
            yield from pool.map(lambda part: [work(item) for item in part], wave)
