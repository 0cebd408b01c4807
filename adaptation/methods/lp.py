"""Linear probing: training a head on the features of a frozen encoder."""

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from adaptation.augment.views import ViewBank
from adaptation.settings import Training, Vat
from adaptation.training.loop import Checkpoint, Examples, History, train
from adaptation.training.vat import divergence, perturbation


def probe(
    head: nn.Linear,
    features: Examples,
    settings: Training,
    *,
    seed: int,
    vat: Vat | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train `head` in place on cached features."""
    device = head.weight.device
    mean_norm = features.inputs.norm(dim=1).mean().item()
    features = features.resident(device)

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = features.batch(rows, device)
        total = cross_entropy(head(inputs), targets)
        if vat:
            step = perturbation(head, inputs, vat.radius * mean_norm, vat.iterations)
            total = total + vat.weight * divergence(head, inputs, step)
        return total

    return train(head, loss, len(features), settings, seed=seed, stage="lp", checkpoint=checkpoint)


def probe_views(
    head: nn.Linear, bank: ViewBank, settings: Training, checkpoint: Checkpoint | None = None
) -> History:
    """Train `head` in place on augmented views."""

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = bank.batch(epoch, rows)
        return cross_entropy(head(inputs), targets)

    count = len(bank.images)
    return train(head, loss, count, settings, seed=bank.seed, stage="lp", checkpoint=checkpoint)
