"""Reading weights from timm's hub or from a checkpoint file: whole, or not at all."""

import argparse
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.models import load_model_config_from_hf
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn

from adaptation.errors import InputError, some, suggest
from adaptation.models.backbones import HUB, LOCAL, NAMED, Backbone, BackboneSource
from adaptation.models.network import batchnorms, serialise

# Of the two encoders in a training checkpoint, these are the ones that the authors evaluate.
_PREFERRED = ("encoder_q", "base_encoder", "teacher")


def convert(
    source: BackboneSource, checkpoint: Path | None, image_size: int | None, target: Path
) -> Backbone:
    """Write the weights of a timm model to `target`, and describe the backbone."""
    name = source.architecture
    config, architecture, arguments = _timm_config(name)
    size = image_size or config.input_size[-1]
    arguments |= source.arguments | ({"img_size": size} if config.fixed_input_size else {})
    try:
        bare = timm.create_model(architecture, num_classes=0, **arguments)
    except Exception as error:
        raise InputError(f"timm cannot build {name} with {arguments}: {_brief(error)}") from None
    overlay = {}
    if checkpoint:
        overlay["state_dict"] = backbone_weights(read_tensors(checkpoint), bare, source.prefix)
    try:
        # Loading through timm resamples position embeddings to the new size.
        model = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0, **arguments
        )
    except Exception as error:
        fix = "Name the architecture that they were trained with."
        if config.hf_hub_id and not checkpoint:
            fix = (
                f"Fetch model.safetensors from https://huggingface.co/{config.hf_hub_id} by hand "
                "and give its path as backbone.weights."
            )
        raise InputError(f"the weights do not load into {name}: {_brief(error)}\n{fix}") from None
    try:
        with torch.no_grad():
            features = model.eval()(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take {size} px ({error}). Change image_size.") from None
    target.write_bytes(serialise(model))
    return Backbone(
        architecture=model.pretrained_cfg["architecture"],
        arguments=arguments,
        image_size=size,
        mean=config.mean,
        std=config.std,
        features=features,
        has_batchnorm=bool(batchnorms(model)),
        digest=hashlib.sha256(target.read_bytes()).hexdigest(),
    )


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _timm_config(name: str) -> tuple[Any, str, dict[str, Any]]:
    """timm's description of the weights, their architecture, and the arguments that build it."""
    for scheme, read in ((HUB, load_model_config_from_hf), (LOCAL, load_model_config_from_path)):
        if name.startswith(scheme):
            try:
                described, architecture, arguments = read(name.removeprefix(scheme))
                arguments.pop("num_classes", None)
                return timm.models.PretrainedCfg(**described), architecture, arguments
            except Exception as error:
                raise InputError(
                    f"{name} gives no config.json of timm's: {_brief(error)}"
                ) from None
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None:
        known = [*NAMED, *timm.list_models(), *timm.list_pretrained()]
        raise InputError(f'timm has no model "{name}". {suggest(name, known)}')
    return config, name, {}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor of a checkpoint, under its dotted path. No code in the file is run."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            return dict(_flatten(torch.load(path, map_location="cpu", weights_only=True)))
    except Exception as error:
        raise InputError(
            f"{path} cannot be read safely as weights ({type(error).__name__}): it is damaged, or "
            "holds objects other than tensors. Save the state dict alone, or as safetensors."
        ) from None


def _flatten(value: object, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path[:-1], value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(item, f"{path}{key}.")


def backbone_weights(
    tensors: Mapping[str, Tensor], model: nn.Module, named: str | None = None
) -> dict[str, Tensor]:
    """The tensors for `model` without any heads: under the prefix `named`, or any that fits."""
    own = model.state_dict()
    needed = [key for key in own if not key.endswith("num_batches_tracked")]
    prefixes = {
        key.removesuffix(name) for key in tensors for name in needed if key.endswith(f".{name}")
    }

    def merit(prefix: str) -> tuple[int, bool]:
        return sum(prefix + key in tensors for key in needed), any(p in prefix for p in _PREFERRED)

    candidates = ["", *sorted(prefixes)]
    if named is not None:
        wanted = f".{named.strip('.')}."
        candidates = [each for each in candidates if wanted in f".{each or '.'}"]
        if not candidates:
            whole = sorted(each[:-1] for each in prefixes if merit(each)[0] == len(needed))
            way_out = suggest(named, whole) if whole else "Leave it out."
            raise InputError(
                f'the checkpoint has no backbone under the prefix "{named}". {way_out}'
            )
    prefix = max(candidates, key=merit)
    found = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
    # A deeper network holds every key of a shallower one, so surplus blocks are a mismatch too.
    blocks = {key.split(".")[0] for key in own} - {"head"}
    faults = {
        "lacks": [key for key in needed if key not in found],
        "has surplus": [key for key in found if key not in own and key.split(".")[0] in blocks],
    }
    for fault, keys in faults.items():
        if keys:
            raise InputError(
                f"the checkpoint {fault} {len(keys)} tensors for this architecture: {some(keys)}. "
                "Name the architecture that it was trained with."
            )
    return {key: found.get(key, tensor) for key, tensor in own.items()}
