"""Optimisers that update all parameters in one fused pass."""

from typing import Any

import torch
from torch import Tensor, nn

from adaptation.settings import Training


def new_optimizer(model: nn.Module, settings: Training) -> torch.optim.Optimizer:
    # On a CPU, a fused step copies every channels-last gradient. Flat views spare it that.
    views = {
        tensor: _flat(tensor)
        for tensor in model.parameters()
        if tensor.is_cpu and not tensor.is_contiguous()
    }

    def hand_over_gradients(*_: object) -> None:
        for tensor, view in views.items():
            if tensor.grad is not None:
                view.grad, tensor.grad = _flat(tensor.grad), None

    optimizer = _fused([views.get(tensor, tensor) for tensor in model.parameters()], settings)
    optimizer.register_step_pre_hook(hand_over_gradients)
    return optimizer


def restore(optimizer: torch.optim.Optimizer, model: nn.Module, saved: dict[str, Any]) -> None:
    """Take up the moments that were `saved` on any device, but none of that optimiser's flags."""
    parameters, own = list(model.parameters()), optimizer.param_groups[0]["params"]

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
    """In memory order, which autograd keeps the same for a parameter and its gradient."""
    return tensor.detach().as_strided([tensor.numel()], [1])


def _fused(tensors: list[Tensor], settings: Training) -> torch.optim.Optimizer:
    lr, decay, momentum = settings.lr, settings.weight_decay, settings.momentum
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(tensors, lr, (momentum, 0.999), weight_decay=decay, fused=True)
    nesterov = settings.nesterov and momentum > 0
    return torch.optim.SGD(tensors, lr, momentum, weight_decay=decay, nesterov=nesterov, fused=True)
