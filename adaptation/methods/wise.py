"""Weight interpolation (WiSE-FT, Wortsman et al. 2022)."""

import torch
from torch import nn


@torch.no_grad()
def interpolate(model: nn.Module, towards: nn.Module, weight: float) -> None:
    """Move `model` in place, BatchNorm statistics included: 0 keeps it and 1 gives `towards`."""
    other = towards.state_dict()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(other[name], weight)
