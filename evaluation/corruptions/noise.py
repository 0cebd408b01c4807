"""The noise corruptions. Every corruption takes pixels from 0 to 1, and a level from 0 to 4."""

import numpy as np
from numpy.random import Generator

from evaluation.corruptions.grid import GRID, resize_nearest


def gaussian_noise(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    deviation = (0.04, 0.06, 0.08, 0.09, 0.10)[level]
    noise = rng.normal(0, deviation, (len(images), GRID, GRID, 3))
    return images + resize_nearest(noise, images.shape[1])


def shot_noise(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    photons = (500, 250, 100, 75, 50)[level]
    cells = resize_nearest(images, GRID)
    return images + resize_nearest(rng.poisson(cells * photons) / photons - cells, images.shape[1])


def impulse_noise(images: np.ndarray, level: int, rng: Generator) -> np.ndarray:
    fraction = (0.01, 0.02, 0.03, 0.05, 0.07)[level]
    uniform = resize_nearest(rng.random((len(images), GRID, GRID, 3)), images.shape[1])
    return np.where(uniform < fraction, uniform < fraction / 2, images)
