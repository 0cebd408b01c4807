"""Optimisers that update all parameters in one fused pass."""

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


def _flat(tensor: Tensor) -> Tensor:
    """In memory order, which autograd keeps the same for a parameter and its gradient."""
    return tensor.detach().as_strided([tensor.numel()], [1])


def _fused(tensors: list[Tensor], settings: Training) -> torch.optim.Optimizer:
    lr, decay, momentum = settings.lr, settings.weight_decay, settings.momentum
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(tensors, lr, (momentum, 0.999), weight_decay=decay, fused=True)
    nesterov = settings.nesterov and momentum > 0
    return torch.optim.SGD(tensors, lr, momentum, weight_decay=decay, nesterov=nesterov, fused=True)
