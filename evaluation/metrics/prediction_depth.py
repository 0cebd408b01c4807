"""Prediction depth (Baldock et al. 2021): how far into a network an image's class is settled."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adaptation.devices import to_device
from adaptation.models.network import Classifier

_CHUNK = 1024


@torch.no_grad()
def activations(model: Classifier, images: Tensor) -> list[Tensor]:
    """Return the activations at each depth: the input, each block, the features and the logits."""
    encoder = model.encoder
    batches = [
        encoder.layers(to_device(b, encoder.device)) for b in images.split(encoder.batch_size)
    ]
    layers = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    return [*layers, model.head(layers[-1])]


def votes(known: Tensor, labels: Tensor, queries: Tensor, neighbours: int) -> np.ndarray:
    """Return the commonest label among each query's nearest `known` rows. The lowest wins a tie."""
    known, count = known.double(), min(neighbours, len(known))
    ballots, winners = functional.one_hot(labels).to(known.device), []
    for part in queries.split(_CHUNK):
        nearest = torch.cdist(part.double(), known).topk(count, largest=False).indices
        winners.append(ballots[nearest].sum(dim=1).argmax(dim=1))
    return torch.cat(winners).cpu().numpy()


def depths(
    known: list[Tensor], labels: Tensor, queries: list[Tensor], neighbours: int
) -> np.ndarray:
    """Return each query's depth: the first layer from which every vote equals the last one.

    It is scaled so that 0 is the input and 1 the logits.
    """
    pairs = zip(known, queries, strict=True)
    cast = np.stack([votes(own, labels, asked, neighbours) for own, asked in pairs])
    settled = np.logical_and.accumulate((cast == cast[-1])[::-1]).sum(axis=0)
    return (len(cast) - settled) / (len(cast) - 1)
