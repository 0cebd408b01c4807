"""The weather corruptions."""

from functools import cache

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from adaptation.seeding import generator
from evaluation.corruptions.blur import streak, zoom
from evaluation.corruptions.grid import GRID, resize_smooth


def snow(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    mean, deviation, factor, threshold, radius, sigma, kept = (
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    )[level]
    flakes = zoom(rng.normal(mean, deviation, (len(images), GRID, GRID, 1)), factor)
    flakes = np.where(flakes < threshold, 0, flakes.clip(0, 1))
    flakes = streak(flakes, radius, sigma, rng.uniform(-135, -45, len(images)))
    flakes = resize_smooth(flakes, images.shape[1])
    grey = (images @ np.array([0.299, 0.587, 0.114], np.float32))[..., None]
    whitened = kept * images + (1 - kept) * np.maximum(images, 1.5 * grey + 0.5)
    return whitened + flakes + flakes[:, ::-1, ::-1]


@cache
def _frosted_pane() -> Image.Image:
    """Return a synthetic picture of frost, which replaces the original's photographs."""
    rng, side = generator("frost"), 1024
    drawing = Image.new("L", (side, side))
    pen = ImageDraw.Draw(drawing)
    for _ in range(1500):
        # Points are complex numbers, so that a turn is a product.
        root = complex(*rng.uniform(0, side, 2))
        stem = rng.uniform(15, 70) * np.exp(2j * np.pi * rng.random())
        lines = [(root, stem)] + [
            (root + along * stem, stem * 0.4 * (1 - along) * np.exp(turn * 1j * np.pi / 3))
            for along in (0.2, 0.4, 0.6, 0.8)
            for turn in (-1, 1)
        ]
        shade = int(rng.integers(100, 256))
        for start, step in lines:
            pen.line([start.real, start.imag, (start + step).real, (start + step).imag], shade, 2)
    haze = gaussian_filter(rng.normal(size=(side, side)), 60, mode="wrap")
    crystals = gaussian_filter(np.asarray(drawing) / 255, 1)
    light = 0.52 + 0.1 * haze / haze.std() + 0.45 * crystals
    return Image.fromarray((255 * (light[..., None] * [0.9, 1, 1.06]).clip(0, 1)).astype(np.uint8))


def frost(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    kept, added = ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45))[level]
    pane, window = _frosted_pane(), 5 * GRID  # The original shrinks its photographs to a fifth.
    crops = [
        pane.resize(images.shape[1:3], Image.Resampling.BILINEAR, (x, y, x + window, y + window))
        for x, y in rng.integers(pane.width - window, size=(len(images), 2)).tolist()
    ]
    return kept * images + added * np.stack([np.asarray(crop) for crop in crops]) / 255


def _plasma(count: int, decay: float, rng: Generator) -> np.ndarray:
    """Return wrap-around diamond-square fractals (count, GRID, GRID), each from 0 to 1."""
    field, roughness = np.zeros((count, 1, 1)), 1.0
    while field.shape[1] < GRID:
        noise = rng.uniform(-roughness, roughness, (3, *field.shape))
        down, across = field + np.roll(field, -1, 1), field + np.roll(field, -1, 2)
        centres = (down + np.roll(down, -1, 2)) / 4 + noise[0]
        finer = np.empty((count, 2 * field.shape[1], 2 * field.shape[1]))
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = field, centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, 1)) / 4 + noise[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, 2)) / 4 + noise[2]
        field, roughness = finer, roughness / decay**2
    field -= field.min(axis=(1, 2), keepdims=True)
    return field / field.max(axis=(1, 2), keepdims=True)


def fog(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    strength, decay = ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))[level]
    veil = resize_smooth(_plasma(len(images), decay, rng)[..., None], images.shape[1])
    brightest = images.max(axis=(1, 2, 3), keepdims=True)
    return (images + strength * veil) * brightest / (brightest + strength)


def brightness(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    """Add to V in HSV, which scales the three channels alike."""
    value = images.max(axis=3, keepdims=True)
    colour = np.divide(images, value, out=np.ones_like(images), where=value > 0)
    return colour * np.minimum(value + (0.05, 0.1, 0.15, 0.2, 0.3)[level], 1)
