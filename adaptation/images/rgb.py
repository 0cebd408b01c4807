"""Converting pixels of any mode or bit depth to 8-bit RGB."""

from typing import NamedTuple

import numpy as np
from PIL import Image


class Rendering(NamedTuple):
    """A file's image, with a `warning` if it may not have been read as the user means.

    `variant` names a way of reading that gives other pixels than Pillow's own. It is hashed with
    the file, so that a store never mixes the two.
    """

    image: Image.Image
    warning: str = ""
    variant: str = ""


def to_rgb(image: Image.Image) -> Image.Image:
    """Return 8-bit RGB.

    Deeper greys are stretched over 0 to 255, and transparency becomes white.
    """
    if image.mode.startswith(("I", "F")):
        image = stretched(np.nan_to_num(np.asarray(image, dtype=np.float64)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def stretched(values: np.ndarray) -> Image.Image:
    """Return an 8-bit image in which the least value is black and the greatest white."""
    values = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return Image.fromarray(values.round().astype(np.uint8))


def has_fourth_band(image: Image.Image) -> bool:
    """Return whether the alpha channel looks like a measurement, such as near-infrared.

    True transparency is mostly either clear or opaque.
    """
    if image.mode != "RGBA":
        return False
    clear, *partial, opaque = image.getchannel("A").histogram()
    return not opaque or sum(partial) > clear + opaque


def depth_warning(image: Image.Image) -> str:
    """Return a warning if a 16-bit colour image is nearly black in the top 8 bits that are read."""
    if np.asarray(image.convert("RGB")).max() >= 64:
        return ""
    return (
        "colour of more than 8 bits is cut to its top 8, which leaves these nearly black. "
        "Convert them to 8 bits, scaled as you want them"
    )
