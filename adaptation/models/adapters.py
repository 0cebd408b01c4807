"""Low-rank adapters on a network's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from adaptation.models.blocks import STEM, Subset, block_numbers
from adaptation.models.network import Encoder
from adaptation.seeding import generator


class LowRank(nn.Module):
    """Turns a weight W into W + (alpha / rank) B A. A convolution's W is flattened to a matrix.

    B starts at zero, so a new adapter changes nothing.
    """

    def __init__(self, weight: Tensor, rank: int, alpha: float, rng: torch.Generator) -> None:
        super().__init__()
        outputs, inputs = weight.flatten(1).shape
        start = torch.empty(rank, inputs).uniform_(-1, 1, generator=rng) / inputs**0.5
        self.a = nn.Parameter(start.to(weight.device))
        self.b = nn.Parameter(weight.new_zeros(outputs, rank))
        self.scale = alpha / rank

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return weight + (self.scale * self.b @ self.a).view(weight.shape)


def adapted_layers(encoder: Encoder) -> list[str]:
    """Return the names of the layers that get an adapter.

    They are a transformer's fused `qkv` layers. Without those, they are all linear layers and
    ungrouped convolutions outside the stem.
    """
    numbers = block_numbers(encoder)
    layers = [
        name
        for name, layer in encoder.body.named_modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
        if numbers[f"{name}.weight"] != STEM
    ]
    return [name for name in layers if name.endswith(".qkv")] or layers


@contextmanager
def adapters(encoder: Encoder, rank: int, alpha: float, seed: int) -> Iterator[Subset]:
    """Add new adapters to the encoder, yield their tensors, and merge them into it on exit.

    They change a layer's weight and not its call, as some networks read the weight directly.
    """
    rng = torch.Generator().manual_seed(int(generator(seed, "adapters").integers(2**63)))
    layers = {name: encoder.body.get_submodule(name) for name in adapted_layers(encoder)}
    tensors: dict[str, Tensor] = {}
    for name, layer in layers.items():
        adapter = LowRank(layer.weight, rank, alpha, rng)
        parametrize.register_parametrization(layer, "weight", adapter)
        tensors |= dict(adapter.named_parameters(name))
    yield Subset(tensors)
    for layer in layers.values():
        parametrize.remove_parametrizations(layer, "weight")
