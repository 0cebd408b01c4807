"""The blur corruptions."""

from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve

from evaluation.corruptions.grid import GRID, resample, resize_nearest, scale


def defocus_blur(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    radius, softness = ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))[level]
    cell = scale(images)
    fringe = max(round(cell), 1)
    reach = int(radius * cell) + fringe
    axis = np.arange(-reach, reach + 1)
    disk = (np.hypot(axis[:, None], axis) <= radius * cell) * 1.0
    kernel = gaussian_filter(disk / disk.sum(), softness * cell, radius=fringe, mode="constant")
    padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), "reflect")
    return fftconvolve(padded, kernel[None, :, :, None], "valid", axes=(1, 2))


def glass_blur(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    sigma, passes = ((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2))[level]
    count, side, cell = len(images), images.shape[1], scale(images)
    each, home = np.arange(count), np.indices((GRID, GRID)).transpose(1, 2, 0)
    origins = np.tile(home, (count, 1, 1, 1))
    # The original means to swap neighbours but copies one way, and its data set was made so.
    for _, row, column in product(range(passes), *[range(GRID - 1, 1, -1)] * 2):
        up, left = rng.integers(2, size=(2, count))
        origins[:, row, column] = origins[each, row - up, column - left]
    moves = resize_nearest(np.round((origins - home) * cell).astype(int), side)
    rows, columns = np.maximum(np.indices((side, side))[:, None] + moves.transpose(3, 0, 1, 2), 0)

    def blur(pixels: np.ndarray) -> np.ndarray:
        return gaussian_filter(pixels, sigma * cell, mode="nearest", axes=(1, 2))

    quantised = np.floor(blur(images) * 255 + 1e-3) / 255
    return blur(quantised[each[:, None, None], rows, columns])


def streak(images: np.ndarray, radius: float, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """Apply ImageMagick's motion blur: half a Gaussian along each image's own angle."""
    steps = np.arange(2 * round(radius) + 1)
    weights = np.exp(-(steps**2) / (2 * sigma**2)).astype(np.float32)
    weights /= weights.sum()
    side, reach = images.shape[1], len(steps)
    padded = np.pad(images, ((0, 0), (reach, reach), (reach, reach), (0, 0)), "edge")
    streaked = np.zeros_like(images)
    for source, total, angle in zip(padded, streaked, np.radians(degrees), strict=True):
        tops = reach + np.round(steps * np.sin(angle)).astype(int)
        lefts = reach + np.round(steps * np.cos(angle)).astype(int)
        for weight, top, left in zip(weights, tops, lefts, strict=True):
            total += weight * source[top : top + side, left : left + side]
    return streaked


def motion_blur(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    radius, sigma = ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))[level]
    cell = scale(images)
    return streak(images, radius * cell, sigma * cell, rng.uniform(-45, 45, len(images)))


def zoom(images: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge a centre crop of whole pixels by `factor`, and trim it to the image's size."""
    side = images.shape[1]
    crop = int(np.ceil(side / factor))
    enlarged = round(crop * factor)
    kept = np.arange(side) + (enlarged - side) // 2
    return resample(images, (side - crop) // 2 + kept * (crop - 1) / (enlarged - 1))


def zoom_blur(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    count = (7, 12, 16, 21, 26)[level]
    zooms = sum(zoom(images, 1 + step / 100) for step in range(count))
    return (images + zooms) / (count + 1)
