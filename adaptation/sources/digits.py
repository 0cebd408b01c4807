"""Two small sets that come with installed packages: handwritten digits, and printed ones."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adaptation.seeding import generator

SIDE = 32
_FONTS = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSerif",
    "DejaVuSerif-Bold", "DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralBol", "cmss10",
)  # fmt: skip


def handwritten_digits() -> tuple[np.ndarray, list[str]]:
    """Return scikit-learn's 1,797 digits (Alpaydin and Kaynak), enlarged from 8 px, with labels."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    pixels = np.stack([_enlarge(Image.fromarray(image)) for image in images])
    return pixels, [str(digit) for digit in digits.target]


def printed_digits() -> tuple[np.ndarray, list[str]]:
    """Return each digit in ten of matplotlib's fonts, at three tilts, with labels."""
    import matplotlib

    rng, pixels, labels = generator("printed digits"), [], []
    for name in _FONTS:
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{name}.ttf"), 64)
        for digit in "0123456789" * 3:
            page = Image.new("L", (128, 128))
            ImageDraw.Draw(page).text((64, 64), digit, 255, font, "mm", stroke_width=2)
            page = page.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
            left, top, right, bottom = page.getbbox() or (0, 0, *page.size)
            start = (left + right - (bottom - top)) // 2
            glyph = page.crop((start, top, start + bottom - top, bottom))
            pixels.append(_enlarge(glyph.resize((8, 8), Image.Resampling.BOX)))
            labels.append(digit)
    return np.stack(pixels), labels


def _enlarge(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB"))
