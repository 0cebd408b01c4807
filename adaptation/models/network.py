"""The network: an encoder from stored pixels to features, and a linear head on those."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise
from typing import cast

import timm
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from adaptation.devices import full_precision_convolutions, to_device
from adaptation.images.sharded import ShardedImages
from adaptation.models.backbones import Backbone
from adaptation.models.convolution import Convolution, adopt_convolutions
from adaptation.seeding import generator
from adaptation.settings import Precision


class Encoder(nn.Module):
    """Maps pixels (N, 3, side, side) from 0 to 255, at any side, to float32 features."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, precision: Precision) -> None:
        super().__init__()
        self.backbone, self.precision = backbone, precision
        body = timm.create_model(backbone.architecture, num_classes=0, **backbone.arguments)
        adopt_convolutions(body)
        self.body = body.to(memory_format=torch.channels_last)
        for name, values in (("mean", backbone.mean), ("std", backbone.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def members(self) -> list["Encoder"]:
        """The encoders of an ensemble, or else this one alone."""
        return [self]

    def forward(self, images: Tensor) -> Tensor:
        pixels = self._prepared(images)
        with self._in_precision():
            return self.body(pixels).float()

    def last_layer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last output that still has positions, and the features."""
        pixels = self._prepared(images)
        with self._in_precision():
            last = self.body.forward_features(pixels)
            return last, self.body.forward_head(last).float()

    def layers(self, images: Tensor) -> list[Tensor]:
        """Return the input and each block's output, averaged over positions, and the features."""
        pixels = self._prepared(images)
        with self._in_precision():
            last, maps = self.body.forward_intermediates(pixels)
            features = self.body.forward_head(last).float()
        return [*(each.float().mean(dim=(2, 3)) for each in (pixels, *maps)), features]

    @contextmanager
    def _in_precision(self) -> Iterator[None]:
        cast_down = torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")
        with cast_down, full_precision_convolutions():
            yield

    def _prepared(self, images: Tensor) -> Tensor:
        # Normalising commutes with resizing, and is cheaper before enlarging.
        pixels = (images.contiguous().float() - self.mean) / self.std
        size, side = self.backbone.image_size, images.shape[-1]
        if side != size:
            mode = self.backbone.interpolation
            pixels = functional.interpolate(pixels, size, mode=mode, antialias=side > size)
        return pixels.contiguous(memory_format=torch.channels_last)

    def frozen(self) -> "Encoder":
        """Return a copy that is optimised for inference and cannot be trained."""
        copy = deepcopy(self).eval().requires_grad_(False)
        if isinstance(copy.body, timm.models.ResNet):
            _fold_batchnorm(copy.body)
        if self.precision == "bf16":
            for module in copy.modules():
                if type(module) in (nn.Conv2d, Convolution, nn.Linear):
                    module.bfloat16()  # Once, where autocast would do it for every batch.
        return copy

    @property
    def batch_size(self) -> int:
        """The batch size for inference. On a CPU, a batch that outgrows the cache is slower."""
        pixels = 256 * 224**2 if self.device.type == "cuda" else 2**19
        return min(max(pixels // self.backbone.image_size**2, 16), 512)

    @torch.no_grad()
    def extract(self, images: Tensor | ShardedImages) -> Tensor:
        """Return the features of images that are on any device, computed in batches.

        The batches are halved for as long as the GPU lacks the memory for one.
        """
        size = self.batch_size
        features = torch.empty(len(images), self.backbone.features, device=self.device)
        while True:
            try:
                for batch, rows in zip(images.split(size), features.split(size), strict=True):
                    rows.copy_(self(to_device(batch, self.device)))
                return features
            except torch.OutOfMemoryError:
                if not (size := size // 2):
                    raise


class EnsembleEncoder(Encoder):
    """Gives the features of several encoders, side by side."""

    def __init__(self, members: Sequence[Encoder]) -> None:
        nn.Module.__init__(self)
        self.backbone = Backbone.ensemble_of([member.backbone for member in members])
        self.precision, self.body = members[0].precision, nn.ModuleList(members)

    @property
    def members(self) -> list[Encoder]:
        return list(self.body)

    @property
    def device(self) -> torch.device:
        return self.members[0].device

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([member(images) for member in self.members], dim=1)

    def frozen(self) -> "EnsembleEncoder":
        return EnsembleEncoder([member.frozen() for member in self.members])


def _fold_batchnorm(resnet: nn.Module) -> None:
    """Fuse each BatchNorm into the convolution before it.

    In timm's ResNets, a BatchNorm that is declared after a convolution also runs after it.
    """
    for parent in list(resnet.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if type(conv) in (nn.Conv2d, Convolution) and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(cast(nn.Conv2d, conv), norm))
                setattr(parent, second, nn.Identity())


class Classifier(nn.Module):
    """An encoder and its head. The head always runs in float32."""

    def __init__(self, encoder: Encoder, head: nn.Linear) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def with_head(self, part: nn.Module) -> nn.Module:
        """Return `part` of the encoder and the head as one module, to train and to store."""
        return nn.ModuleDict({"encoder": part, "head": self.head})


def new_head(features: int, classes: int, seed: int) -> nn.Linear:
    """Return a head with PyTorch's default initialisation, drawn from `seed`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator(seed, "head").integers(2**63)))
        return nn.Linear(features, classes)


def batchnorms(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]


def serialise(model: nn.Module) -> bytes:
    """Return the model's state as a safetensors file."""
    tensors = {
        key: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in model.state_dict().items()
    }
    return save(tensors)
