"""Draws the images of the tutorial: floor tiles that are good, cracked or stained.

python make_tiles.py FOLDER COUNT SEED
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 128


def tile(kind: str, rng: np.random.Generator) -> Image.Image:
    """Return a mottled tile. Some of the faults are faint."""
    clouds = Image.fromarray(rng.normal(0, 5, (9, 9)).astype(np.float32)).resize((SIDE, SIDE))
    shade = rng.uniform(160, 210) + np.asarray(clouds) + rng.normal(0, 4, (SIDE, SIDE))
    draw, centre = ImageDraw.Draw(fault := Image.new("L", (SIDE, SIDE))), rng.uniform(24, 104, 2)
    if kind == "cracked":
        steps = rng.normal(0, 2, (10, 2)) + 4 * np.cos(rng.uniform(0, 7) + np.array([0, np.pi / 2]))
        draw.line((centre + steps.cumsum(axis=0)).ravel().tolist(), fill=255, width=2)
    elif kind == "stained":
        draw.regular_polygon((*centre, rng.uniform(6, 12)), 9, fill=255)
    fault = fault.filter(ImageFilter.GaussianBlur(2 if kind == "stained" else 0.6))
    shade -= rng.uniform(0.02, 0.3) * np.asarray(fault)
    return Image.fromarray((shade[..., None] * [1, 0.94, 0.82]).clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    folder, count, seed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    rng = np.random.default_rng(seed)
    for number in range(count):
        kind = ("good", "cracked", "good", "stained")[number % 4]
        (folder / kind).mkdir(parents=True, exist_ok=True)
        tile(kind, rng).save(folder / kind / f"{number}.png")
