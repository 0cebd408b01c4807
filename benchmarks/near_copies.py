"""How many planted copies the audit finds, and how many untouched images it flags.

python -m benchmarks.near_copies FOLDER...    folders of real images
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from adaptation.images.near_copies import near_copies
from adaptation.images.pixels import read_image, thumbnail
from adaptation.sources.files import list_path

PLANTED = 100
rng = np.random.default_rng(0)


def cropped(image, share):
    (left, top), size = rng.uniform(0, 1 - share, 2), np.array(image.size * 2)
    return image.crop(tuple(size * [left, top, left + share, top + share]))


ALTERATIONS = {
    "flipped and dimmed": lambda i: ImageEnhance.Brightness(ImageOps.mirror(i)).enhance(0.7),
    "turned 10 degrees": lambda i: i.rotate(10, Image.Resampling.BILINEAR),
    "cropped to 80%": lambda i: cropped(i, 0.8),
    "cropped to 70%": lambda i: cropped(i, 0.7),
}


def saved_again(image):
    image.save(content := io.BytesIO(), "JPEG", quality=70)
    return Image.open(content)


def matches(images, train):
    return np.array(near_copies(np.stack(list(map(thumbnail, images))), [train]))


for folder in sys.argv[1:]:
    images = list(map(read_image, rng.permutation(list_path(Path(folder)).table.image)[:3000]))
    held, originals = images[: len(images) // 5], images[len(images) // 5 :]
    train = np.stack(list(map(thumbnail, originals)))
    print(f"{folder}: flags {np.mean(matches(held, train) >= 0):.1%} of {len(held)} untouched")
    for name, alter in ALTERATIONS.items():
        found = matches([saved_again(alter(image)) for image in originals[:PLANTED]], train)
        print(f"  {name}: finds {np.mean(found == np.arange(PLANTED)):.0%}")
