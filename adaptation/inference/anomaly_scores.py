"""The five anomaly scores. Each is higher for an image that looks more anomalous."""

from typing import Self

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor, nn
from torch.nn import functional

from adaptation.inference.confidence import log_odds
from adaptation.settings import DISTANCES

_IMAGES_PER_NEIGHBOUR = 1000  # Sun et al. (2022) take the 50th nearest of 50,000.
_LEAST_VARIANCE = 1e-10
_CHUNK = 1024


class Distances(nn.Module):
    """Computes two distances from an image's features to those of the training images.

    All features are scaled to unit norm. The first output is the distance to the kth nearest
    neighbour. The second is the least squared Mahalanobis distance to a class's mean, with one
    covariance for all classes (Müller and Hein 2025).
    """

    neighbours: Tensor
    centre: Tensor
    whitening: Tensor
    means: Tensor

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name in ("neighbours", "centre", "whitening", "means"):
            self.register_buffer(name, tensors[name])

    @classmethod
    def fitted(cls, features: Tensor, labels: Tensor) -> Self:
        """Fit the distances to training features.

        The covariance is shrunk, as it is singular with fewer images than features.
        """
        from sklearn.covariance import ledoit_wolf

        unit = functional.normalize(features.cpu().double())
        classes, members = labels.unique(return_inverse=True)
        means = torch.stack([unit[labels == label].mean(dim=0) for label in classes])
        covariance, _ = ledoit_wolf((unit - means[members]).numpy(), assume_centered=True)
        variances, axes = torch.linalg.eigh(torch.from_numpy(covariance))
        centre, whitening = unit.mean(dim=0), axes / variances.clamp(min=_LEAST_VARIANCE).sqrt()
        tensors = {"neighbours": unit, "centre": centre, "whitening": whitening}
        tensors["means"] = (means - centre) @ whitening
        return cls({name: tensor.float().contiguous() for name, tensor in tensors.items()})

    def forward(self, features: Tensor) -> Tensor:
        unit = functional.normalize(features)
        k = max(round(len(self.neighbours) / _IMAGES_PER_NEIGHBOUR), 1)
        kth = self.neighbours[(unit @ self.neighbours.T).topk(k).indices[:, -1]]
        whitened = (unit - self.centre) @ self.whitening
        nearest = self.means[(self.means.square().sum(1) - 2 * whitened @ self.means.T).argmin(1)]
        # Dot products find the nearest quickly, but lose precision on a small distance.
        return torch.stack([(unit - kth).norm(dim=1), (whitened - nearest).square().sum(1)], dim=1)


def anomaly_scores(
    logits: np.ndarray, features: Tensor, distances: Distances | None
) -> dict[str, np.ndarray]:
    """Return the three scores of the logits by name, and the two `distances` if they are given."""
    scores = {
        "msp": -log_odds(logits),
        "max_logit": -logits.max(axis=1),
        "energy": -logsumexp(logits.astype(float), axis=1).astype(np.float32),
    }
    if distances:
        parts = [distances(part.to(distances.centre.device)) for part in features.split(_CHUNK)]
        scores |= zip(DISTANCES, torch.cat(parts).cpu().numpy().T, strict=True)
    return scores
