"""TIFFs as satellites and microscopes write them: with nodata values, pages and more bands.

tifffile reads a file's structure. Pillow decodes its pixels, as it needs no further package for
LZW, JPEG and the other usual compressions.
"""

import logging
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError

from adaptation.images.formats import Unreadable
from adaptation.images.rgb import Rendering, depth_warning, has_fourth_band, stretched, to_rgb

_MAX_BANDS = 6  # Of more, Pillow may read the first alone and not say so.
_GREY_MODES = ("L", "I", "F")
_MORE_BANDS = "only the first three bands of a TIFF are read, or the first if it is marked as grey"
_MORE_PAGES = (
    "only the first page of a TIFF is read. If its other pages are channels, save three of them "
    "as RGB"
)
_FOURTH_BAND = (
    "the fourth band of a TIFF is ignored, as it looks like a measurement (near-infrared, say) "
    "and not like transparency"
)
for _library in ("tifffile", "PIL.TiffImagePlugin"):  # They log what they raise or work around.
    logging.getLogger(_library).setLevel(logging.CRITICAL)

Pages = dict[int, tifffile.TiffPage]


def open_tiff(stream: BinaryIO) -> tuple[Image.Image, Pages]:
    """Return the unloaded image, and by number its pages that are neither previews nor masks.

    Raises Unreadable, naming the bands, where Pillow would only say that it is no image.
    """
    # A slice counts the pages first. Plain iteration would never end if a damaged file loops.
    pages = [page.aspage() for page in tifffile.TiffFile(stream).pages[:]]
    first, bands = pages[0], pages[0].samplesperpixel
    try:
        if bands > _MAX_BANDS:
            raise UnidentifiedImageError
        image = Image.open(stream, formats=["TIFF"])
    except UnidentifiedImageError:
        if bands == 1:
            raise
        if bands in (3, 4):
            raise Unreadable(
                f"a TIFF whose {bands} bands of {first.bitspersample} bits are not read. "
                "Save it as 8-bit RGB"
            ) from None
        cause = f"a TIFF with {bands} bands, where 1, 3 or 4 are read. Save three as RGB"
        raise Unreadable(cause) from None
    return image, {0: first} | {
        number: page
        for number, page in enumerate(pages)
        if (page.imagewidth, page.imagelength) == (first.imagewidth, first.imagelength)
        and not page.is_mask
    }


def render_tiff(image: Image.Image, pages: Pages) -> Rendering:
    """Return three grey pages as red, green and blue, or else the first page."""
    grey = image.mode.startswith(_GREY_MODES) and len(image.getbands()) == 1
    if not (grey and len(pages) == 3):
        first = _render_page(image, pages[0])
        return first if len(pages) == 1 else first._replace(warning=_MORE_PAGES)
    channels = []
    for number, page in pages.items():
        image.seek(number)
        channels.append(to_rgb(_render_page(image, page).image).getchannel(0))
    warning = "the three grey pages of a TIFF are read as red, green and blue"
    return Rendering(Image.merge("RGB", channels), warning, "channel pages")


def _render_page(image: Image.Image, page: tifffile.TiffPage) -> Rendering:
    upright = ImageOps.exif_transpose(image)
    warning = _MORE_BANDS if page.samplesperpixel > len(upright.getbands()) else ""
    if upright.mode.startswith(("I", "F")):
        nodata = float(page.tags.valueof("GDAL_NODATA", "nan"))
        return _without_nodata(upright, nodata)._replace(warning=warning)
    if has_fourth_band(upright):
        return Rendering(upright.convert("RGB"), _FOURTH_BAND, "three bands")
    return Rendering(upright, (depth_warning(upright) if page.bitspersample > 8 else "") or warning)


def _without_nodata(image: Image.Image, nodata: float) -> Rendering:
    """Make pixels with no data black, if they would take up half of the range of values or more."""
    values = np.asarray(image, dtype=np.float64)
    absent = ~np.isfinite(values) | np.isclose(values, nodata, rtol=1e-6, atol=0)
    if absent.all() or np.ptp(values[~absent]) >= np.ptp(np.nan_to_num(values) / 2):
        return Rendering(image)
    return Rendering(stretched(np.where(absent, values[~absent].min(), values)), variant="nodata")
