"""Multinomial logistic regression with an L2 penalty. It has one optimum, and no learning rate."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from adaptation.training.loop import Diverged

# A feature that hardly varies on the training images may vary on others, so none is scaled by less
# than this fraction of the mean deviation.
_LEAST_SCALE = 0.1
_BIAS_PENALTY = 0.001  # It keeps the bias finite for a class that has no training image.
_CURVATURE = 0.02  # A guess at each image's second derivative. It affects only the speed.
_OPTIONS = {"maxiter": 500, "ftol": 1e-6, "gtol": 1e-3}


class LogisticRegression:
    """Fits heads on standardised features, each starting from the one before.

    The objective is the sum of the images' losses, times their `class_weights` if there are any,
    plus `penalty` / 2 times the squared weights. So the penalty is 1 / C in scikit-learn.
    """

    def __init__(
        self, features: Tensor, labels: Tensor, classes: int, class_weights: Tensor | None
    ) -> None:
        if not features.isfinite().all():
            raise Diverged
        deviations = features.std(dim=0, correction=0)
        self._mean = features.mean(dim=0)
        self._scale = deviations.clamp(min=max(_LEAST_SCALE * deviations.mean().item(), 1e-12))
        # On the principal axes there are no more unknowns than images, and they are uncorrelated.
        standard = (features - self._mean) / self._scale
        self._axes = _principal_axes(standard)
        self._inputs = functional.pad(standard @ self._axes, (0, 1), value=1)
        self._targets = functional.one_hot(labels, classes).to(features)
        self._weights = torch.ones_like(features[:, 0])
        if class_weights is not None:
            self._weights = class_weights[labels]
        self._solution = features.new_zeros(self._inputs.shape[1], classes)

    def fit(self, penalty: float) -> tuple[Tensor, Tensor, float]:
        """Return the weight and bias of a head on the original features, and its mean loss."""
        penalties = torch.full_like(self._solution[:, :1], penalty)
        penalties[-1] = _BIAS_PENALTY
        steps = (_CURVATURE * self._inputs.square().sum(dim=0)[:, None] + penalties).rsqrt()

        def unpacked(flat: np.ndarray) -> Tensor:
            return torch.from_numpy(flat).to(steps).view_as(self._solution) * steps

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            solution = unpacked(flat)
            loss, gradient = self._loss(solution)
            loss += (penalties * solution.square()).sum().item() / 2
            return loss, _packed((gradient + penalties * solution) * steps)

        start = _packed(self._solution / steps)
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=_OPTIONS)
        self._solution = unpacked(found.x)
        weight = (self._axes @ self._solution[:-1]).T / self._scale
        loss = self._loss(self._solution)[0] / len(self._inputs)
        return weight, self._solution[-1] - weight @ self._mean, loss

    def _loss(self, solution: Tensor) -> tuple[float, Tensor]:
        """Return the summed loss and its gradient."""
        logs, weights = (self._inputs @ solution).log_softmax(dim=1), self._weights[:, None]
        loss = -(weights * self._targets * logs).sum(dtype=torch.float64).item()
        return loss, self._inputs.T @ (weights * (logs.exp() - self._targets))


def _packed(matrix: Tensor) -> np.ndarray:
    return matrix.flatten().cpu().double().numpy()


def _principal_axes(centred: Tensor) -> Tensor:
    """Return orthonormal columns that span the rows, from the smaller of the two Gram matrices."""
    wide = len(centred) < centred.shape[1]
    values, vectors = torch.linalg.eigh(
        (centred @ centred.T if wide else centred.T @ centred).double()
    )
    kept = values > 1e-6 * values[-1]
    axes = vectors[:, kept].float()
    return functional.normalize(centred.T @ axes, dim=0) if wide else axes
