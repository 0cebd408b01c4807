"""Converting pixels of any mode, bit depth and orientation to upright 8-bit RGB."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from adaptation.images.deep import DeepImage
from adaptation.settings import ValueRange

WHITE = 245  # The least value that counts as white.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Rendering(NamedTuple):
    """A file's image, with a `warning` if it may not have been read as the user means.

    `variant` names a way of reading that gives other pixels than Pillow's own. It is hashed with
    the file, so that a store never mixes the two.
    """

    image: Image.Image | DeepImage
    warning: str = ""
    variant: str = ""


def orientation_of(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def upright(image: Image.Image) -> Image.Image | DeepImage:
    """Return the image turned as its EXIF data say, as a DeepImage if it has more than 8 bits.

    Pillow's `exif_transpose` would also rewrite the other tags, and fails on a mistyped one.
    """
    image.load()  # Loading a TIFF turns it, and removes its orientation.
    if (turn := _TURNS.get(orientation_of(image))) is not None:
        image = image.transpose(turn)
    return DeepImage.of(np.asarray(image)) if image.mode.startswith(("I", "F")) else image


def upright_samples(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Return samples (height, width, ...) turned as an EXIF orientation says."""
    samples = samples.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else samples
    rows, columns = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return samples[:: -1 if rows else 1, :: -1 if columns else 1]


def to_rgb(image: Image.Image | DeepImage, value_range: ValueRange) -> Image.Image:
    """Return 8-bit RGB, in which transparency is white, unless all that shows is white too."""
    if isinstance(image, DeepImage):
        image = image.eight_bit(value_range)
    if image.has_transparency_data:
        image, _ = without_transparency(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def without_transparency(image: Image.Image) -> tuple[Image.Image, bool]:
    """Return the image on white, or on black if white would hide it, and whether it is on black."""

    def laid_on(colour: str) -> Image.Image:
        ground = Image.new("RGBA", image.size, colour)
        return Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")

    on_white = laid_on("white")
    hidden = bool(np.array(on_white.getextrema()).min() >= WHITE)
    return (laid_on("black") if hidden else on_white), hidden


def has_fourth_band(image: Image.Image | DeepImage) -> bool:
    """Return whether the alpha channel looks like a measurement, such as near-infrared.

    True transparency is mostly either clear or opaque.
    """
    if isinstance(image, DeepImage):
        alpha = None if image.alpha is None else Image.fromarray(image.alpha)
    else:
        alpha = image.getchannel("A") if image.mode == "RGBA" else None
    if alpha is None:
        return False
    clear, *partial, opaque = alpha.histogram()
    return not opaque or sum(partial) > clear + opaque
