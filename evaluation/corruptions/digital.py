"""The digital corruptions."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

from evaluation.corruptions.grid import GRID, resize_smooth, scale


def contrast(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    means = images.mean(axis=(1, 2), keepdims=True)
    return means + (images - means) * (0.75, 0.5, 0.4, 0.3, 0.15)[level]


def elastic_transform(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    strength, sigma, jitter = (
        (0, 0, 2.56),
        (1.6, 6.4, 2.24),
        (2.56, 1.92, 1.92),
        (3.2, 1.28, 1.6),
        (3.2, 0.96, 0.96),
    )[level]
    count, side, cell = len(images), images.shape[1], scale(images)
    pixels = np.indices((side, side)).transpose(1, 2, 0)

    anchors = cell * np.array([[26, 26], [6, 26], [6, 6]])
    moved = anchors + cell * rng.uniform(-jitter, jitter, (count, 3, 2))
    inverse = np.linalg.inv(np.dstack([moved, np.ones((count, 3))])) @ anchors
    warped = _read_at(images, pixels @ inverse[:, None, :2] + inverse[:, None, 2:], "mirror")

    noise = rng.uniform(-1, 1, (count, GRID, GRID, 2))
    shifts = strength * gaussian_filter(noise, sigma, truncate=3, axes=(1, 2))
    return _read_at(warped, pixels + cell * resize_smooth(shifts, side), "reflect")


def _read_at(images: np.ndarray, positions: np.ndarray, border: str) -> np.ndarray:
    """Sample the images bilinearly at (row, column) positions (N, side, side, 2)."""
    read = np.empty_like(images)
    for image, where, target in zip(images, positions.transpose(0, 3, 1, 2), read, strict=True):
        for channel in range(3):
            target[..., channel] = map_coordinates(image[..., channel], where, order=1, mode=border)
    return read


def _through_pillow(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    pictures = map(Image.fromarray, (images * 255).round().astype(np.uint8))
    return np.stack([np.asarray(change(picture)) for picture in pictures]) / 255


def pixelate(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    side, box = images.shape[1], Image.Resampling.BOX
    cells = int(min(side, GRID) * (0.95, 0.9, 0.85, 0.75, 0.65)[level])
    return _through_pillow(
        images, lambda picture: picture.resize((cells, cells), box).resize((side, side), box)
    )


def jpeg_compression(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    # JPEG's blocks cannot grow with the image, so its quality falls instead.
    quality = round((80, 65, 58, 50, 40)[level] / max(scale(images), 1) ** 0.75)

    def round_trip(picture: Image.Image) -> Image.Image:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=max(quality, 1))
        return Image.open(buffer)

    return _through_pillow(images, round_trip)
