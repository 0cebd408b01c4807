"""Altered views of real images, which stand in for several photographs of one object."""

from PIL import Image, ImageEnhance, ImageOps


def altered(image, rng):
    """Return a crop of 80% to 95% of the side, perhaps mirrored, with its brightness changed."""
    short = min(image.size)
    side = round(short * rng.uniform(0.8, 0.95))
    left, top = rng.integers(short + 1 - side, size=2)
    box = left, top, left + side, top + side
    image = image.resize((short, short), Image.Resampling.BILINEAR, box)
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3))
