"""The 15 corruptions of Hendrycks and Dietterich (2019), with CIFAR-10-C's constants.

The constants are for 32 px. At another size, lengths grow with the side, and noise and flakes
are drawn on a 32 px grid and enlarged, so that a severity does the same to the picture as a whole.
"""

from importlib import import_module

import numpy as np

from adaptation.seeding import generator

# The module of each corruption's function. It is imported on first use, as SciPy loads slowly.
CORRUPTIONS = {
    "gaussian_noise": "noise",
    "shot_noise": "noise",
    "impulse_noise": "noise",
    "defocus_blur": "blur",
    "glass_blur": "blur",
    "motion_blur": "blur",
    "zoom_blur": "blur",
    "snow": "weather",
    "frost": "weather",
    "fog": "weather",
    "brightness": "weather",
    "contrast": "digital",
    "elastic_transform": "digital",
    "pixelate": "digital",
    "jpeg_compression": "digital",
}
SEVERITIES = (1, 2, 3, 4, 5)


def corrupt(images: np.ndarray, name: str, severity: int) -> np.ndarray:
    """Return corrupted copies of uint8 images (N, side, side, 3). The noise is always the same."""
    corruption = getattr(import_module(f"{__name__}.{CORRUPTIONS[name]}"), name)
    rng = generator("corruption", name, severity)
    corrupted = np.empty_like(images)
    size = max(2**18 // images.shape[1] ** 2, 1)
    for start in range(0, len(images), size):
        pixels = corruption(images[start : start + size] / np.float32(255), severity - 1, rng)
        # The original truncates. The nudge keeps a value that is unchanged from dropping by one.
        corrupted[start : start + size] = pixels.clip(0, 1) * 255 + 1e-3
    return corrupted
