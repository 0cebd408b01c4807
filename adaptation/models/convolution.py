"""Convolutions that stay fast on a CPU where small images have shrunk to a few pixels."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolution(nn.Conv2d):
    """A Conv2d that, on a CPU, computes tiny feature maps as one matrix product over patches.

    oneDNN is several times slower on those.
    """

    def forward(self, maps: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # The product would fix the batch size.
            return super().forward(maps)
        positions = maps.shape[2] * maps.shape[3] / (self.stride[0] * self.stride[1])
        if not maps.is_cpu or positions > _most_positions(maps.dtype):
            return super().forward(maps)
        rows, columns = map(int, self.padding)
        pixels = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, columns, columns, rows, rows))
        # Unfolding the pixels' indices, and not their values, makes the backward pass a cheap sum.
        patches = torch.arange(pixels.shape[:3].numel()).view(pixels.shape[:3])
        for axis, (size, stride) in enumerate(zip(self.kernel_size, self.stride, strict=True), 1):
            patches = patches.unfold(axis, size, stride)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        gathered = pixels.flatten(0, 2).index_select(0, patches.flatten())
        gathered = gathered.view(*patches.shape[:3], weight.shape[1])
        return functional.linear(gathered, weight, self.bias).permute(0, 3, 1, 2)


def _most_positions(dtype: torch.dtype) -> int:
    """Return the most output positions for which the matrix product is the faster way."""
    return 4 if dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported() else 16


def adopt_convolutions(model: nn.Module) -> None:
    """Turn the model's ordinary convolutions into `Convolution`s. Its state dict is unchanged."""
    for module in model.modules():
        if (
            type(module) is nn.Conv2d
            and (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
            and not isinstance(module.padding, str)
        ):
            module.__class__ = Convolution
