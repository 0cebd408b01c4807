"""TIFFs as satellites and microscopes write them: with nodata values, pages and more bands."""

from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    SAMPLESPERPIXEL,
    ImageFileDirectory_v2,
    TiffImageFile,
)

from adaptation.data.formats import Unreadable
from adaptation.data.tones import Rendering, depth_doubt, has_fourth_band, stretched, to_rgb

_GDAL_NODATA = 42113
_GREYS = ("L", "I", "F")
_MORE_BANDS = "only the first three bands of a TIFF are read, or the first if it is marked as grey"
_FOURTH_BAND = (
    "the fourth band of a TIFF is ignored, as it looks like a measurement (near-infrared, say) "
    "and not like transparency"
)


def require_known_bands(stream: BinaryIO) -> None:
    """Pillow would only say that it is no image."""
    start = stream.read(16)
    tags = ImageFileDirectory_v2(start if start[2] == ord("+") else start[:8])
    stream.seek(tags.next)
    tags.load(stream)
    stream.seek(0)
    bands, bits = tags.get(SAMPLESPERPIXEL, 1), max(tags.get(BITSPERSAMPLE, [1]))
    if bands > 6 or not _opens(stream):
        if bands not in (1, 3, 4):
            cause = f"a TIFF with {bands} bands, where 1, 3 or 4 are read. Save three as RGB"
            raise Unreadable(cause)
        if bands > 1:
            cause = f"a TIFF whose {bands} bands of {bits} bits are not read. Save it as 8-bit RGB"
            raise Unreadable(cause)


def _opens(stream: BinaryIO) -> bool:
    try:
        return bool(TiffImageFile(stream))
    except SyntaxError:
        return False
    finally:
        stream.seek(0)


def render_tiff(image: TiffImageFile) -> Rendering:
    grey = image.mode.startswith(_GREYS) and len(image.getbands()) == 1
    pages = _full_pages(image)
    if grey and len(pages) == 3:
        return _from_channel_pages(image, pages)
    image.seek(0)
    first = _render_page(image)
    if len(pages) == 1:
        return first
    return first._replace(
        doubt="only the first page of a TIFF is read. If its other pages are channels, save "
        "three of them as RGB"
    )


def _full_pages(image: TiffImageFile) -> list[int]:
    """Smaller pages are previews, and those of a kind that Pillow does not know are masks."""
    size, pages = image.size, []
    with suppress(SyntaxError, OSError, ValueError, TypeError):
        for page in ImageSequence.Iterator(image):
            if page.size == size:
                pages.append(page.tell())
    return pages


def _from_channel_pages(image: TiffImageFile, pages: list[int]) -> Rendering:
    channels = []
    for page in pages:
        image.seek(page)
        channels.append(to_rgb(_render_page(image).image).getchannel(0))
    doubt = "the three grey pages of a TIFF are read as red, green and blue"
    return Rendering(Image.merge("RGB", channels), doubt, "channel pages")


def _render_page(image: TiffImageFile) -> Rendering:
    tags, upright = image.tag_v2, ImageOps.exif_transpose(image)
    doubt = _MORE_BANDS if tags.get(SAMPLESPERPIXEL, 1) > len(upright.getbands()) else ""
    if upright.mode.startswith(("I", "F")):
        return _without_nodata(upright, float(tags.get(_GDAL_NODATA, "nan")))._replace(doubt=doubt)
    if has_fourth_band(upright):
        return Rendering(upright.convert("RGB"), _FOURTH_BAND, "three bands")
    deep = max(tags.get(BITSPERSAMPLE, [1])) > 8
    return Rendering(upright, (depth_doubt(upright) if deep else "") or doubt)


def _without_nodata(image: Image.Image, nodata: float) -> Rendering:
    """Pixels with no data go black, if they would otherwise take up half of the stretch or more."""
    values = np.asarray(image, dtype=np.float64)
    absent = ~np.isfinite(values) | np.isclose(values, nodata, rtol=1e-6, atol=0)
    if absent.all() or np.ptp(values[~absent]) >= np.ptp(np.nan_to_num(values) / 2):
        return Rendering(image)
    return Rendering(stretched(np.where(absent, values[~absent].min(), values)), rule="nodata")
