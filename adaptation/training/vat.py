"""Virtual adversarial training (Miyato et al. 2017) on the features under a linear head."""

import torch
from torch import Tensor, nn
from torch.nn import functional


@torch.no_grad()
def perturbation(head: nn.Linear, features: Tensor, radius: float, iterations: int) -> Tensor:
    """Return, for each row, the perturbation of norm `radius` that changes the prediction most.

    This is power iteration on the Hessian of the KL divergence, from a random start. Under a linear
    head that Hessian is W'(diag p - pp')W, so no finite difference is needed.
    """
    probabilities = head(features).softmax(dim=1)
    top = probabilities.argmax(dim=1, keepdim=True)
    direction = torch.randn_like(features)
    for _ in range(iterations):
        shift = direction @ head.weight.T
        # The product ignores a common shift. Removing the top class's avoids cancellation.
        shift = shift - shift.gather(1, top)
        centred = shift - (probabilities * shift).sum(dim=1, keepdim=True)
        direction = _unit((probabilities * centred) @ head.weight)
    return radius * direction


def _unit(rows: Tensor) -> Tensor:
    """Scale each nonzero row to norm 1. It is divided by its maximum first, to avoid underflow."""
    largest = rows.abs().amax(dim=1, keepdim=True)
    return functional.normalize(rows / largest.where(largest > 0, 1), dim=1)


def divergence(head: nn.Linear, features: Tensor, step: Tensor) -> Tensor:
    """Return the mean KL divergence from the clean prediction, held constant, to the perturbed."""
    clean = head(features).detach().log_softmax(dim=1)
    perturbed = head(features + step).log_softmax(dim=1)
    return functional.kl_div(perturbed, clean, reduction="batchmean", log_target=True)
