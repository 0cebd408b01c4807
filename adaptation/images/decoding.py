"""Decoding an image file of any format to upright pixels at their full depth."""

import stat
import struct
import tarfile
import warnings
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import Image, UnidentifiedImageError

from adaptation.images.archives import file_of, open_image
from adaptation.images.deep import DeepImage
from adaptation.images.dicom import render_dicom
from adaptation.images.formats import PILLOW_FORMATS, Unreadable, needs_extra, special_format
from adaptation.images.rgb import (
    Rendering,
    has_fourth_band,
    orientation_of,
    upright,
    upright_samples,
    without_transparency,
)
from adaptation.images.tiff import open_tiff, render_tiff

MAX_PIXELS = 150_000_000
# What the decoders raise on a damaged file. tifffile passes on whatever a bad tag leads to.
_PARSE_ERRORS = (
    *(UnidentifiedImageError, ValueError, SyntaxError, EOFError, struct.error),
    *(LookupError, TypeError, ArithmeticError, RuntimeError, tarfile.TarError),
)
_MISSING = "no such file. Correct the name, or remove it from the list"
BROKEN = (
    "damaged, empty, or not a JPEG, PNG, WebP, TIFF, BMP, GIF, PPM, AVIF, JPEG 2000, HEIC or DICOM "
    "image. Replace or remove each"
)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # We have MAX_PIXELS.
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels. Shrink it, or cut it into tiles"
_TRANSLUCENT = (
    "hardly a pixel is opaque, so the picture is blended with white. If the fourth band is no "
    "transparency, save these as RGB"
)


class Decoded(NamedTuple):
    """A decoded image, and the full `size` of its file, which `image` may be smaller than.

    `warning` and `variant` are as in `Rendering`.
    """

    image: Image.Image | DeepImage
    size: tuple[int, int]
    format: str
    warning: str
    variant: str


def decode(path: Path, at_least: int | None = None) -> Decoded:
    """Decode an image file, or raise Unreadable. A JPEG may be reduced, down to `at_least` px."""
    try:
        if not stat.S_ISREG(Path(file_of(path)).stat().st_mode):  # A pipe would wait for ever.
            raise Unreadable("no regular file. Correct the name, or remove it from the list")
        with open_image(path) as stream:
            decoded = _decode(stream, at_least)
    except FileNotFoundError:
        raise Unreadable(_MISSING) from None
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
    except _PARSE_ERRORS:
        raise Unreadable(BROKEN) from None
    except OSError as error:
        raise Unreadable(error.strerror or BROKEN) from None
    if isinstance(decoded.image, DeepImage) or not decoded.image.has_transparency_data:
        return decoded
    image, on_black = without_transparency(decoded.image)
    return decoded._replace(image=image, variant=decoded.variant + " on black" * on_black)


def _decode(stream: BinaryIO, at_least: int | None) -> Decoded:
    special = special_format(stream)
    if special in ("DICOM", "HEIC"):
        image, *rest = render_dicom(stream) if special == "DICOM" else _render_heic(stream)
        return Decoded(image, image.size, special, *rest)
    if special == "TIFF":
        opened, pages = open_tiff(stream)
    else:
        opened, pages = Image.open(stream, formats=PILLOW_FORMATS), {}
    size, name = opened.size, "JPEG" if opened.format == "MPO" else str(opened.format)
    if opened.width * opened.height > MAX_PIXELS:
        raise Unreadable(_TOO_LARGE)
    if at_least:
        opened.draft(None, (at_least, at_least))
    image, *rest = render_tiff(opened, pages) if pages else _render(opened, stream)
    return Decoded(image, size, name, *rest)


def _render(opened: Image.Image, stream: BinaryIO) -> Rendering:
    if opened.mode.startswith("RGB") and ";16B" in str(getattr(opened, "tile", "")):
        from imagecodecs import png_decode  # Pillow would keep only the top 8 bits.

        orientation = orientation_of(opened)
        stream.seek(0)
        samples = upright_samples(png_decode(stream.read()), orientation)
        image: Image.Image | DeepImage = DeepImage.of(samples)
    else:
        image = upright(opened)
    return Rendering(image, _TRANSLUCENT if has_fourth_band(image) else "")


def _render_heic(stream: BinaryIO) -> Rendering:
    """Decode a HEIC image. libheif turns it upright."""
    try:
        import pillow_heif
    except ImportError:
        raise needs_extra("HEIC") from None
    return Rendering(pillow_heif.open_heif(stream).to_pillow())
