"""What timm's description of some weights implies for their input size, scaling and activation."""

import math
import re
from collections.abc import Collection
from typing import Any

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from adaptation.errors import InputError

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]

_IMAGENET: Normalisation = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
_PLAIN_VIT = re.compile(r"(?:vit|deit3?|eva\d*|beit\w*?)_\w*?patch(\d+)")
_FEWEST_PATCHES = 8  # Along a side.


def suited_size(config: Any, architecture: str, size: int) -> int:
    """Return the input size nearest to `size` that the architecture takes and works well at."""
    if not config.fixed_input_size:
        return max(size, (config.min_input_size or (0,))[-1])
    if not (match := _PLAIN_VIT.match(architecture)):
        return config.input_size[-1]
    patch = int(match[1])
    fewest = min(_FEWEST_PATCHES, config.input_size[-1] // patch)
    return patch * max(math.ceil(size / patch), fewest)


def activation_arguments(config: Any, architecture: str) -> dict[str, str]:
    """Return the argument for QuickGELU, if timm only notes that the weights need it."""
    noted = "quickgelu" in str(config.notes).lower() and "quickgelu" not in architecture
    return {"act_layer": "quick_gelu"} if noted else {}


def normalisation_of(
    config: Any, architecture: str, keys: Collection[str], prefix: str
) -> tuple[Normalisation, list[str]]:
    """Return the mean and deviation for a checkpoint with these `keys`, and a note on any choice.

    Raises InputError if the architecture's published weights disagree, and nothing says which.
    """
    usual = tuple(config.mean), tuple(config.std)
    if "." in architecture or usual == _IMAGENET:  # A tag says which weights these are like.
        return usual, []
    by_dino = "teacher" in prefix or "student" in prefix
    by_mae = any(key.endswith("decoder_pred.weight") for key in keys)
    if "vit" in architecture and (by_dino or by_mae):
        method = "DINO" if by_dino else "MAE"
        return _IMAGENET, [f"the checkpoint is {method}'s, so it gets ImageNet's mean and std."]
    tags = timm.list_pretrained(f"{architecture}.*")
    if others := [tag for tag in tags if timm.get_pretrained_cfg(tag).mean == _IMAGENET[0]]:
        raise InputError(
            f"weights for {architecture} differ in how their images are scaled, and the checkpoint "
            f"does not say. Add {_keys(_IMAGENET)} if it is like {others[0]}, as those of DINO, "
            f"MAE and DeiT are; or {_keys(usual)} if it is like {architecture}.{config.tag}."
        )
    return usual, []


def _keys(normalisation: Normalisation) -> str:
    mean, std = normalisation
    return f"mean: {list(mean)}, std: {list(std)}"
