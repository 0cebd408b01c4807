"""Pixel operations on uint8 batches (N, 3, side, side), with parameters for each image."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adaptation.devices import to_device

GEOMETRIC = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")


def on_device_of(tensor: Tensor, values: np.ndarray) -> Tensor:
    """Copy `values` to the device of `tensor` without blocking. Floats become float32."""
    dtype = torch.float32 if values.dtype.kind == "f" else None
    return to_device(torch.as_tensor(values, dtype=dtype), tensor.device)


def apply_rounds(
    images: Tensor, rounds: Sequence[tuple[np.ndarray, np.ndarray]], interpolation: str, fill: int
) -> Tensor:
    """Apply each round of (operations, magnitudes). Images with one operation share a call."""
    images = images.clone(memory_format=torch.contiguous_format)
    for names, magnitudes in rounds:
        groups = np.where(np.isin(names, GEOMETRIC), "warp", names)
        for group in np.unique(groups[groups != "identity"]):
            chosen = np.flatnonzero(groups == group)
            rows = on_device_of(images, chosen)
            batch = images.index_select(0, rows)
            if group == "warp":
                matrices = _matrices(names[chosen], magnitudes[chosen], images.shape[-1])
                batch = _warp(batch, on_device_of(images, matrices), interpolation, fill)
            else:
                amounts = on_device_of(images, magnitudes[chosen]).view(-1, 1, 1, 1)
                batch = _PHOTOMETRIC[group](batch, amounts)
            _as_words(images).index_copy_(0, rows, _as_words(batch))
    return images


def _as_words(images: Tensor) -> Tensor:
    """View each image as one row, of 8-byte integers if they fit, which copy faster than bytes."""
    rows = images.flatten(1)
    return rows if rows.shape[1] % 8 else rows.view(torch.int64)


def _matrices(names: np.ndarray, magnitudes: np.ndarray, side: int) -> np.ndarray:
    """Return affine maps (N, 2, 3) from output to input coordinates, which run from -1 to 1."""
    shear_x, shear_y, right, down, degrees = (magnitudes * (names == name) for name in GEOMETRIC)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    # A shear is anchored at the top left corner, hence its offset.
    entries = [
        [cos, shear_x - sin, shear_x - 2 * right / side],
        [shear_y + sin, cos, shear_y - 2 * down / side],
    ]
    return np.ascontiguousarray(np.transpose(entries, (2, 0, 1)))


def _warp(images: Tensor, matrices: Tensor, interpolation: str, fill: int) -> Tensor:
    side = images.shape[-1]
    axis = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)
    # The map is a term for the column plus a term for the row, which spares a matrix product.
    # As complex numbers, (x, y) pairs are added a row at a time and not two floats at a time.
    across = torch.complex(*(axis * matrices[..., 0:1] + matrices[..., 2:3]).unbind(1))
    down = torch.complex(*(axis * matrices[..., 1:2]).unbind(1))
    grid = torch.view_as_real(down[:, :, None] + across[:, None])
    pixels = images.float().sub_(fill)
    warped = functional.grid_sample(pixels, grid, interpolation, align_corners=False)
    return _to_bytes(warped.add_(fill + 0.5))


def _to_bytes(pixels: Tensor) -> Tensor:
    """Clamp in place and truncate to uint8, by way of int16 as only that cast is vectorised."""
    return pixels.clamp_(0, 255).short().byte()


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.float().split(1, dim=1)
    return red.mul(0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114).floor_()


def _push_from(base: Tensor, images: Tensor, amount: Tensor) -> Tensor:
    """Move images away from `base`, or towards it if `amount` is negative."""
    return _to_bytes(images.float().mul_(1 + amount).sub_(base * amount))


def _sharpness(images: Tensor, amount: Tensor) -> Tensor:
    smooth = images.float()
    rows = smooth[..., :-2, :] + smooth[..., 1:-1, :] + smooth[..., 2:, :]
    box = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smooth[..., 1:-1, 1:-1].mul_(4).add_(box).div_(13).round_()
    return _push_from(smooth, images, amount)


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    pixels = images.float()
    low, high = pixels.amin((2, 3), keepdim=True), pixels.amax((2, 3), keepdim=True)
    flat = low == high
    scale = ((high - low) / 255).masked_fill_(flat, 1)
    return _to_bytes(pixels.sub_(low.masked_fill_(flat, 0)).div_(scale))


def _equalize(images: Tensor, _: Tensor) -> Tensor:
    """Equalise each channel's histogram as Pillow does, leaving the brightest value's count out."""
    channels = images.flatten(2).flatten(0, 1)
    values = channels.long()
    counts = torch.zeros(len(values), 256, device=images.device)
    counts.scatter_add_(1, values, counts.new_ones(1).expand(values.shape))
    brightest = counts.gather(1, channels.amax(1, keepdim=True).long())
    step = ((values.shape[1] - brightest) / 255).floor_()
    table = counts.cumsum(1).sub_(counts).add_((step / 2).floor_()).div_(step.clamp(min=1))
    table = table.where(step > 0, torch.arange(256.0, device=images.device))
    return _to_bytes(table).gather(1, values).view_as(images)


def _solarize(images: Tensor, threshold: Tensor) -> Tensor:
    # XOR with 255 inverts a byte, and is several times faster than `where`.
    return images ^ (images >= (255 * threshold).ceil().byte()).view(torch.uint8).mul_(255)


_PHOTOMETRIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "autocontrast": _autocontrast,
    "brightness": lambda images, amount: _to_bytes(images.float().mul_(1 + amount)),
    "color": lambda images, amount: _push_from(_grey(images), images, amount),
    "contrast": lambda images, amount: _push_from(
        _grey(images).mean((2, 3), keepdim=True), images, amount
    ),
    "equalize": _equalize,
    "invert": lambda images, _: ~images,
    "posterize": lambda images, bits: images & _to_bytes(256 - torch.exp2(8 - bits)),
    "sharpness": _sharpness,
    "solarize": _solarize,
}


@cache
def learned_policy(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the operations, probabilities and levels of one of torchvision's AutoAugment policies.

    Each array has the shape (sub-policies, 2).
    """
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy  # It is slow to import.

    steps = [step for pair in AutoAugment(AutoAugmentPolicy(name)).policies for step in pair]
    names = [re.sub(r"([XY])$", r"_\1", operation).lower() for operation, _, _ in steps]
    chances = [chance for _, chance, _ in steps]
    levels = [(level or 0) / 9 for _, _, level in steps]
    return np.reshape(names, (-1, 2)), np.reshape(chances, (-1, 2)), np.reshape(levels, (-1, 2))


def weighted_sum(batches: Sequence[Tensor], weights: Sequence[np.ndarray]) -> Tensor:
    """Return the rounded sum of the image batches, where each batch has a weight for each image."""
    total = torch.full_like(batches[-1], 0.5, dtype=torch.float32)
    for images, weight in zip(batches, weights, strict=True):
        total.addcmul_(images.float(), on_device_of(images, weight).view(-1, 1, 1, 1))
    return _to_bytes(total)


def mix_targets(targets: Tensor, kept: np.ndarray) -> Tensor:
    """Return targets that give `kept` to each image's own class and the rest to its neighbour's."""
    return torch.lerp(targets.roll(1, 0), targets, on_device_of(targets, kept)[:, None])


def box_masks(images: Tensor, starts: np.ndarray, stops: np.ndarray) -> Tensor:
    """Return masks (N, 1, side, side) of the boxes between corners given as (row, column)."""
    axis = np.arange(images.shape[-1])
    inside = on_device_of(images, (starts[..., None] <= axis) & (axis < stops[..., None]))
    return inside[:, None, 0, :, None] & inside[:, None, 1, None, :]


def crop_flip(images: Tensor, padding: int, corners: np.ndarray, flips: np.ndarray) -> Tensor:
    """Pad with black, crop at (row, column) corners, and mirror the flagged images."""
    axis = np.arange(images.shape[-1])
    rows = on_device_of(images, corners[:, :1] + axis)
    columns = on_device_of(images, corners[:, 1:] + np.where(flips[:, None], axis[::-1], axis))
    padded = functional.pad(images, [padding] * 4).permute(0, 2, 3, 1)
    each = torch.arange(len(images), device=images.device)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
