"""Heat maps of where in an image a model finds its evidence for a class.

A class's lead is its logit less the mean logit. The evidence at a position is the gradient of that
lead, times how far the activations there are from their mean over the image. That is HiResCAM
(Draelos and Carin 2020), centred.
"""

import math
from contextlib import ExitStack

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from adaptation.errors import InputError
from adaptation.images.pixels import square_box
from adaptation.models.network import Classifier, Encoder
from adaptation.settings import Fit

_BATCH = 8
_COLOURS = np.array([(200, 0, 0), (255, 110, 0), (255, 235, 0)])  # From the weakest evidence up.


def heat_maps(model: Classifier, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a map from 0 to 1 for each image (N, side, side, 3), of its class among `classes`.

    An ensemble's is the mean of its members' maps.
    """
    encoders, weight = model.encoder.members, model.head.weight.detach()
    # What would raise every logit is evidence for none.
    leads = (weight - weight.mean(dim=0))[torch.tensor(classes, dtype=torch.long)]
    images, maps = torch.tensor(pixels).permute(0, 3, 1, 2), torch.zeros(pixels.shape[:3])
    side, widths = pixels.shape[1], [encoder.backbone.features for encoder in encoders]
    for encoder, own in zip(encoders, leads.split(widths, dim=1), strict=True):
        for start in range(0, len(images), _BATCH):
            rows = slice(start, start + _BATCH)
            found = _evidence(encoder, images[rows].to(encoder.device), own[rows]).cpu()
            maps[rows] += _from_0_to_1(functional.interpolate(found, side, mode="bilinear")[:, 0])
    return _from_0_to_1(maps).numpy()


def _from_0_to_1(maps: Tensor) -> Tensor:
    """Return each map with its median, and all below that, at 0, and its peak at 1."""
    maps = (maps - maps.flatten(1).median(dim=1).values[:, None, None]).clamp(min=0)
    return maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)


@torch.enable_grad()
def _evidence(encoder: Encoder, images: Tensor, leads: Tensor) -> Tensor:
    """Return the evidence (N, 1, rows, columns). `leads` weigh each image's features.

    A class token takes nothing from the final patches, so its evidence is at the input of the last
    attention. Any other network's is at the input of its last convolution, if that has the final
    positions, and else at its last layer.
    """
    body = encoder.body
    by_token = getattr(body, "global_pool", None) == "token"
    seen: list[Tensor] = []
    with ExitStack() as stack:
        for name, module in body.named_modules():
            if by_token and name.endswith(".norm1"):
                stack.enter_context(module.register_forward_hook(lambda *a: seen.append(a[2])))
            elif isinstance(module, nn.Conv2d):
                stack.enter_context(module.register_forward_hook(lambda *a: seen.append(a[1][0])))
        last, features = encoder.last_layer(images.float().requires_grad_())
    layer = next((each for each in reversed(seen) if each.shape[2:] == last.shape[2:]), last)
    (gradient,) = torch.autograd.grad((features * leads).sum(), layer)
    values, gradient = (_on_grid(each.detach().float(), encoder) for each in (layer, gradient))
    products = (values - values.mean(dim=(2, 3), keepdim=True)) * gradient
    # Channels that speak against the class count less, or a weak probe's would cancel on the object
    # itself. That is worst where the positions are averaged.
    return functional.leaky_relu(products, 0.5 if by_token else 0).sum(dim=1, keepdim=True)


def _on_grid(values: Tensor, encoder: Encoder) -> Tensor:
    """Return a layer's values as (N, channels, rows, columns)."""
    if values.dim() == 4:
        channels_last = getattr(encoder.body, "output_fmt", "") == "NHWC"
        return values.permute(0, 3, 1, 2) if channels_last else values
    if values.dim() != 3:
        raise InputError(f"{encoder.backbone.architecture} has no positions to draw a heat map on.")
    side = math.isqrt(values.shape[1])  # Any class and register tokens come first.
    return values[:, -side * side :].mT.unflatten(2, (side, side))


def over_whole_image(heat: np.ndarray, size: tuple[int, int], fit: Fit) -> np.ndarray:
    """Return a square's map for its whole image of (width, height). What was cropped off gets 0."""
    left, top, right, bottom = square_box(size, fit)
    whole = Image.new("F", size)
    square = Image.fromarray(heat).resize((right - left, bottom - top), Image.Resampling.BILINEAR)
    whole.paste(square, (left, top))
    return np.asarray(whole)


def overlaid(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """Return the image in grey, coloured from red to yellow where the evidence is strong."""
    strength = np.asarray(Image.fromarray(heat).resize(image.size, Image.Resampling.BILINEAR))
    stops = np.linspace(0.2, 1, len(_COLOURS))
    colours = np.dstack([np.interp(strength, stops, channel) for channel in _COLOURS.T])
    opacity = 0.6 * np.sqrt(((strength - 0.15) / 0.85).clip(0, 1))[..., None]
    grey = np.asarray(image.convert("L"))[..., None]
    return Image.fromarray((grey + opacity * (colours - grey)).astype(np.uint8))
