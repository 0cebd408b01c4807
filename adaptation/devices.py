"""Choosing a torch device and its precision, and copying data to it."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from adaptation.errors import InputError
from adaptation.images.sharded import ShardedImages
from adaptation.settings import Precision


def to_device(values: Tensor | np.ndarray | ShardedImages, device: torch.device) -> Tensor:
    """Copy `values` to `device` without blocking. An unpinned copy would wait for the GPU."""
    pinned = device.type == "cuda"
    tensor = values.read(pinned) if isinstance(values, ShardedImages) else torch.as_tensor(values)
    if pinned and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


def why_no_cuda() -> str | None:
    """Return the reason that torch cannot use a GPU here, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no NVIDIA GPU, or no driver that suits it"
    major, minor = torch.cuda.get_device_capability()
    oldest = min(map(int, re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))), default=0)
    if torch.version.cuda and 10 * major + minor < oldest:
        return (
            f"torch {torch.__version__} needs compute capability {oldest / 10} or more, and the "
            f"{torch.cuda.get_device_name()} has {major}.{minor}"
        )
    return None


@contextmanager
def full_precision_convolutions() -> Iterator[None]:
    """Keep float32 convolutions in float32. By default, cuDNN rounds their inputs to TF32."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def best_device() -> torch.device:
    return torch.device("cpu" if why_no_cuda() else "cuda")


def chosen_device(name: str | torch.device | None) -> torch.device:
    """Return the device of that name, or the best for None. Raises InputError if there is none."""
    if name is None:
        return best_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(name).startswith("cuda") and why_no_cuda()
        cause = cause or str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(f'no device "{name}": {cause}. Give one such as cpu or cuda:0.') from None


def fastest_precision(device: torch.device) -> Precision:
    """Return bf16 where the hardware has it, and else fp32, as emulated bfloat16 is slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"
