"""Pixels of any mode or depth to 8-bit RGB."""

from typing import NamedTuple

import numpy as np
from PIL import Image


class Rendering(NamedTuple):
    """A file's picture, and a `doubt` if the file may mean something else.

    `rule` names a way of reading that gives other pixels than Pillow's. It is hashed with the
    file, so that a store never mixes the two.
    """

    image: Image.Image
    doubt: str = ""
    rule: str = ""


def to_rgb(image: Image.Image) -> Image.Image:
    """Stretch deep greys over 0 to 255, and put transparency on white."""
    if image.mode.startswith(("I", "F")):
        image = stretched(np.nan_to_num(np.asarray(image, dtype=np.float64)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def stretched(values: np.ndarray) -> Image.Image:
    """The least value black, and the greatest white."""
    values = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return Image.fromarray(values.round().astype(np.uint8))


def has_fourth_band(image: Image.Image) -> bool:
    """Whether its alpha looks like a measurement. True transparency is mostly all or nothing."""
    if image.mode != "RGBA":
        return False
    clear, *partial, opaque = image.getchannel("A").histogram()
    return not opaque or sum(partial) > clear + opaque


def depth_doubt(image: Image.Image) -> str:
    """For a colour image of 16 bits, of which Pillow keeps the top 8."""
    if np.asarray(image.convert("RGB")).max() >= 64:
        return ""
    return (
        "colour of more than 8 bits is cut to its top 8, which leaves these nearly black. "
        "Convert them to 8 bits, scaled as you want them"
    )
