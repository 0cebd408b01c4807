"""Optimisers that update all parameters in one fused pass."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from adaptation.settings import Training

LrScales = Mapping[Tensor, float]  # Factors on the learning rate. The default is 1.


def new_optimizer(
    model: nn.Module, settings: Training, lr_scales: LrScales | None = None
) -> torch.optim.Optimizer:
    """Return a fused optimiser. Each of its groups has an `lr_scale` on the learning rate."""
    # On a CPU, a fused step copies every channels-last gradient. Flat views spare it that.
    views: dict[Tensor, Tensor] = {
        tensor: _flat(tensor)
        for tensor in model.parameters()
        if tensor.is_cpu and not tensor.is_contiguous()
    }

    def hand_over_gradients(*_: object) -> None:
        for tensor, view in views.items():
            if tensor.grad is not None:
                view.grad, tensor.grad = _flat(tensor.grad), None

    groups = [
        {"params": [views.get(tensor, tensor) for tensor in tensors], "lr_scale": lr_scale}
        for lr_scale, tensors in _by_lr_scale(model, lr_scales).items()
    ]
    optimizer = _fused(groups, settings)
    optimizer.register_step_pre_hook(hand_over_gradients)
    return optimizer


def _by_lr_scale(model: nn.Module, lr_scales: LrScales | None) -> dict[float, list[Tensor]]:
    groups: dict[float, list[Tensor]] = defaultdict(list)
    for tensor in model.parameters():
        groups[lr_scales.get(tensor, 1) if lr_scales else 1].append(tensor)
    return groups


def restore(
    optimizer: torch.optim.Optimizer,
    model: nn.Module,
    saved: dict[str, Any],
    lr_scales: LrScales | None = None,
) -> None:
    """Load the moments that an optimiser `saved` on any device, but none of its other settings."""
    parameters = [tensor for group in _by_lr_scale(model, lr_scales).values() for tensor in group]
    own = [tensor for group in optimizer.param_groups for tensor in group["params"]]

    def laid_out(index: int, moment: Tensor) -> Tensor:
        parameter = parameters[index]
        if not moment.dim():  # The count of steps.
            return moment
        if moment.shape != parameter.shape:
            moment = moment.as_strided(parameter.shape, parameter.stride())
        moment = torch.empty_like(parameter).copy_(moment)
        return moment if own[index] is parameter else _flat(moment)

    state = {
        index: {name: laid_out(index, moment) for name, moment in moments.items()}
        for index, moments in saved["state"].items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _flat(tensor: Tensor) -> Tensor:
    """Return a 1-D view in memory order, which is the same for a parameter and its gradient."""
    return tensor.detach().as_strided([tensor.numel()], [1])


def _fused(groups: list[dict[str, Any]], settings: Training) -> torch.optim.Optimizer:
    lr, decay, momentum = settings.lr, settings.weight_decay, settings.momentum
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, lr, (momentum, 0.999), weight_decay=decay, fused=True)
    nesterov = settings.nesterov and momentum > 0
    return torch.optim.SGD(groups, lr, momentum, weight_decay=decay, nesterov=nesterov, fused=True)
