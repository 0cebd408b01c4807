"""Dividing a network into blocks, by timm's own grouping, and selecting some of its tensors."""

from collections.abc import Mapping

from timm.models._manipulate import group_with_matcher
from torch import Tensor, nn

from adaptation.errors import InputError
from adaptation.models.network import Encoder

STEM = 0


def block_numbers(encoder: Encoder) -> dict[str, int]:
    """Return the block of each tensor in the backbone's state: `STEM`, or a number from 1.

    A block is a layer of a transformer, or a stage of a convolutional network.
    """
    body = encoder.body
    if not hasattr(body, "group_matcher"):
        raise InputError(
            f"timm does not divide {encoder.backbone.architecture} into blocks, which Last, LoRA "
            "and layer_decay need. Use FT without layer_decay, or another backbone."
        )
    state = body.state_dict()
    groups = list(group_with_matcher(state.items(), body.group_matcher(coarse=True)).values())
    numbers = {name: number for number, names in enumerate(groups) for name in names}
    if all(state[name].dim() < 2 for name in groups[-1]):  # A final norm is no block.
        numbers |= dict.fromkeys(groups[-1], len(groups) - 2)
    # Class and position tokens belong to the stem. timm puts any that it overlooks in the last
    # group, and training those would need a backward pass through the whole network.
    return numbers | {name: STEM for name in state if "." not in name}


def layer_lr_scales(encoder: Encoder, decay: float) -> dict[Tensor, float]:
    """Return each parameter's factor on the learning rate, for layer-wise decay.

    The head has 1, and each block has `decay` times the factor of the next.
    """
    numbers = block_numbers(encoder)
    head = max(numbers.values()) + 1
    named = encoder.body.named_parameters()
    return {tensor: decay ** (head - numbers[name]) for name, tensor in named}


class Subset(nn.Module):
    """A module that shares some parameters and buffers of others, to train, save and load them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            if isinstance(tensor, nn.Parameter):
                self.register_parameter(name.replace(".", "/"), tensor)
            else:
                self.register_buffer(name.replace(".", "/"), tensor)
