"""Virtual adversarial training (Miyato et al. 2017) on the features under a linear head."""

import torch
from torch import Tensor, nn
from torch.nn import functional


@torch.no_grad()
def perturbation(head: nn.Linear, features: Tensor, radius: float, iterations: int) -> Tensor:
    """For each row, the step of length `radius` that changes the prediction most.

    This is power iteration on the Hessian of the KL divergence, from a random start. Under a
    linear head that Hessian is W'(diag p - pp')W, so no finite difference is needed.
    """
    chances = head(features).softmax(dim=1)
    top = chances.argmax(dim=1, keepdim=True)
    direction = torch.randn_like(features)
    for _ in range(iterations):
        shift = direction @ head.weight.T
        # The product ignores a common shift. Removing the top class's avoids cancellation.
        shift = shift - shift.gather(1, top)
        centred = shift - (chances * shift).sum(dim=1, keepdim=True)
        direction = _unit((chances * centred) @ head.weight)
    return radius * direction


def _unit(rows: Tensor) -> Tensor:
    """Rows of length one, and zero for a zero row. Scaled first, as tiny squares underflow."""
    largest = rows.abs().amax(dim=1, keepdim=True)
    return functional.normalize(rows / largest.where(largest > 0, 1), dim=1)


def divergence(head: nn.Linear, features: Tensor, step: Tensor) -> Tensor:
    """Mean KL divergence from the clean prediction, held constant, to the perturbed one."""
    clean = head(features).detach().log_softmax(dim=1)
    perturbed = head(features + step).log_softmax(dim=1)
    return functional.kl_div(perturbed, clean, reduction="batchmean", log_target=True)
