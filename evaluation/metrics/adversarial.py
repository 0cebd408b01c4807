"""Adversarial accuracy under L-infinity PGD (Madry et al. 2018)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adaptation.seeding import generator


def _margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the true class's log-odds, whose gradient, unlike cross-entropy's, never vanishes."""
    own = functional.one_hot(labels, logits.shape[1]).bool()
    return logits.where(own, 0).sum(dim=1) - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)


def attack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    radius: float,
    steps: int,
    rng: np.random.Generator,
) -> Tensor:
    """Return adversarial pixels within `radius` of `images`, both on the scale of 0 to 255.

    An image stops changing once it is misclassified.
    """
    clean = images.float()
    low, high = (clean - radius).clamp(min=0), (clean + radius).clamp(max=255)
    start = torch.from_numpy(rng.uniform(-radius, radius, clean.shape)).to(clean)
    with torch.no_grad():
        start[model(clean).argmax(dim=1) != labels] = 0
    pixels = (clean + start).clamp(low, high)
    for _ in range(steps):
        logits = model(pixels.requires_grad_())
        (slope,) = torch.autograd.grad(_margins(logits, labels).sum(), pixels)
        standing = (logits.argmax(dim=1) == labels).view(-1, 1, 1, 1)
        pixels = (pixels.detach() - 2.5 * radius / steps * slope.sign() * standing).clamp(low, high)
    return pixels


def withstands(
    model: nn.Module, images: Tensor, labels: Tensor, radius: float, steps: int
) -> np.ndarray:
    """Return, for each image, whether it is still classified correctly after the attack."""
    rng, device, correct = generator("attack"), next(model.parameters()).device, []
    for batch, truth in zip(images.split(64), labels.to(device).split(64), strict=True):
        attacked = attack(model, batch.to(device), truth, radius, steps, rng)
        with torch.no_grad():
            correct.append(model(attacked).argmax(dim=1) == truth)
    return torch.cat(correct).cpu().numpy()
