"""TIFFs as satellites and microscopes write them: with nodata values, pages and more bands.

tifffile reads a file's structure, and colour of more than 8 bits. Pillow decodes all other pixels.
"""

import logging
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from adaptation.images.deep import DeepImage
from adaptation.images.formats import Unreadable
from adaptation.images.rgb import Rendering, has_fourth_band, upright, upright_samples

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
        own = _render_page(image, page).image
        channels.append(own.values if isinstance(own, DeepImage) else np.array(own))
    bands = np.dstack(channels)
    merged = Image.fromarray(bands) if bands.dtype == np.uint8 else DeepImage.of(bands)
    warning = "the three grey pages of a TIFF are read as red, green and blue"
    return Rendering(merged, warning, "channel pages")


def _render_page(opened: Image.Image, page: tifffile.TiffPage) -> Rendering:
    bands = len(opened.getbands())
    warning = _MORE_BANDS if page.samplesperpixel > bands else ""
    if opened.mode.startswith("RGB") and page.bitspersample > 8:
        samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1)[..., :bands]
        orientation = page.tags.valueof("Orientation", 1)
        image: Image.Image | DeepImage = DeepImage.of(upright_samples(samples, orientation))
    else:
        image = upright(opened)
    if isinstance(image, DeepImage):
        nodata = float(page.tags.valueof("GDAL_NODATA", "nan"))
        image.values[np.isclose(image.values, nodata, rtol=1e-6, atol=0)] = np.nan
    if has_fourth_band(image):
        colours = DeepImage(image.values) if isinstance(image, DeepImage) else image.convert("RGB")
        return Rendering(colours, _FOURTH_BAND, "three bands")
    return Rendering(image, warning)
