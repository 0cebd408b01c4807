"""Copies to the device that do not wait for it."""

import numpy as np
import torch
from torch import Tensor


def send(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """`values` on `device`. Unless pinned, a large copy waits for all that the GPU has queued."""
    tensor = torch.as_tensor(values)
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
