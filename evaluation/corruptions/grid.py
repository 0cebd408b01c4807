"""Moving between an image's own size and the 32 px grid on which the constants are defined."""

import numpy as np

GRID = 32


def scale(images: np.ndarray) -> float:
    """Return the number of pixels to one step of the 32 px grid."""
    return images.shape[1] / GRID


def resize_nearest(fields: np.ndarray, side: int) -> np.ndarray:
    """Resize arrays (N, n, n, channels) to `side` by nearest neighbour."""
    index = ((np.arange(side) + 0.5) * fields.shape[1] / side).astype(int)
    return fields if side == fields.shape[1] else fields[:, index][:, :, index]


def resample(fields: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample arrays (N, n, n, channels) bilinearly at `positions` along both axes."""
    side = fields.shape[1]
    distances = np.abs(positions.clip(0, side - 1)[:, None] - np.arange(side))
    weights = (1 - distances).clip(0).astype(np.float32)
    planes = np.ascontiguousarray(fields.transpose(0, 3, 1, 2), dtype=np.float32)
    return (weights @ planes @ weights.T).transpose(0, 2, 3, 1)


def resize_smooth(fields: np.ndarray, side: int) -> np.ndarray:
    return resample(fields, (np.arange(side) + 0.5) * fields.shape[1] / side - 0.5)
