"""Devices: the precision that suits one, and copies that do not wait for it."""

import platform

import numpy as np
import torch
from torch import Tensor

from adaptation.settings import Precision


def send(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """`values` on `device`. Unless pinned, a large copy waits for all that the GPU has queued."""
    tensor = torch.as_tensor(values)
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


def why_no_cuda() -> str | None:
    """None if torch can use a GPU here."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no NVIDIA card, or no driver that suits it"
    return None


def best_device() -> torch.device:
    return torch.device("cpu" if why_no_cuda() else "cuda")


def fastest_precision(device: torch.device) -> Precision:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"
