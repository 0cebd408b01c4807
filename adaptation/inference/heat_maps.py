"""Heat maps of where in an image a model finds its evidence for a class.

The evidence at a position is its activations times the gradient of the class's lead, as in HiResCAM
(Draelos and Carin 2020). It is in units of the logit, so an ensemble's is the sum of its members'.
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
_ATTENTION_LAYERS = 4
_COLOURS = np.array([(200, 0, 0), (255, 110, 0), (255, 235, 0)])  # From the weakest evidence up.


def heat_maps(model: Classifier, pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a map from 0 to 1 for each image (N, side, side, 3), of its class among `classes`."""
    encoders, weight = model.encoder.members, model.head.weight.detach()
    # What would raise every logit is evidence for none.
    leads = (weight - weight.mean(dim=0))[torch.tensor(classes, dtype=torch.long)]
    images, maps = torch.tensor(pixels).permute(0, 3, 1, 2), torch.zeros(pixels.shape[:3])
    widths = [encoder.backbone.features for encoder in encoders]
    for encoder, own in zip(encoders, leads.split(widths, dim=1), strict=True):
        for start in range(0, len(images), _BATCH):
            rows = slice(start, start + _BATCH)
            maps[rows] += _evidence(encoder, images[rows].to(encoder.device), own[rows]).cpu()
    maps = (maps - maps.flatten(1).median(dim=1).values[:, None, None]).clamp(min=0)
    return (maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)).numpy()


@torch.enable_grad()
def _evidence(encoder: Encoder, images: Tensor, leads: Tensor) -> Tensor:
    """Return the evidence for each pixel of the images. `leads` weigh each one's features."""
    layers: list[Tensor] = []
    with ExitStack() as stack:
        for module in _attention_inputs(encoder.body):
            stack.enter_context(module.register_forward_hook(lambda *call: layers.append(call[2])))
        last, features = encoder.last_layer(images.float().requires_grad_())
    layers = [each for each in layers if each.dim() == 3 and each.shape == last.shape] or [last]
    gradients = torch.autograd.grad((features * leads).sum(), layers)
    products = sum(a.detach().float() * b.float() for a, b in zip(layers, gradients, strict=True))
    grid = _on_grid(torch.as_tensor(products), encoder)[:, None]
    grid = grid * grid[0].numel()  # So that a coarse grid counts no more than a fine one.
    return functional.interpolate(grid, images.shape[-1], mode="bilinear")[:, 0]


def _attention_inputs(body: nn.Module) -> list[nn.Module]:
    """Return the norms before a transformer's last attention layers.

    Its class token takes what it knows of the patches from those, and nothing from the final ones.
    """
    norms = [module for name, module in body.named_modules() if name.endswith(".norm1")]
    return norms[-_ATTENTION_LAYERS:]


def _on_grid(values: Tensor, encoder: Encoder) -> Tensor:
    """Return a layer's values (N, rows, columns), summed over its channels."""
    if values.dim() == 4:
        return values.sum(dim=3 if getattr(encoder.body, "output_fmt", "") == "NHWC" else 1)
    if values.dim() != 3:
        raise InputError(f"{encoder.backbone.architecture} has no positions to draw a heat map on.")
    side = math.isqrt(values.shape[1])  # Any class and register tokens come first.
    return values[:, -side * side :].sum(dim=2).view(-1, side, side)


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
