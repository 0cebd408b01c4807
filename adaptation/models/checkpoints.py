"""Loading a backbone's weights from timm's hub or from a checkpoint file."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub.errors import EntryNotFoundError
from timm.models import load_model_config_from_hf
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.flop_counter import FlopCounterMode

from adaptation.errors import InputError, first_few, suggest
from adaptation.models.backbones import (
    HUB,
    LOCAL,
    NAMED,
    TEXT_FILE,
    WEIGHTS_FILE,
    Backbone,
    BackboneSource,
    Pretrained,
    Workload,
)
from adaptation.models.hub import hub_file
from adaptation.models.network import batchnorms, serialise
from adaptation.models.preprocessing import activation_arguments, normalisation_of, suited_size
from adaptation.models.state_dicts import find_copy, missing_keys, other_shapes, whole_state
from adaptation.models.tensor_files import read_tensors
from adaptation.models.text_tower import extract_tower, open_clip_files

_AVERAGED = (
    "the checkpoint has fc_norm in place of norm, so its patches are pooled by their average. To "
    "say so yourself, add arguments: {global_pool: avg}."
)


def convert(
    source: BackboneSource, checkpoint: Path | None, size: int, exact: bool, folder: Path
) -> Pretrained:
    """Write a backbone's weights to `folder` as safetensors, with any text tower's.

    Unless `size` is `exact`, it is changed to suit the backbone.
    """
    name = source.architecture
    config, architecture, arguments = _timm_config(name)
    arguments |= activation_arguments(config, architecture) | source.arguments
    size = size if exact else suited_size(config, architecture, size)
    arguments |= {"img_size": size} if config.fixed_input_size else {}
    mean, std, hub_id = config.mean, config.std, config.hf_hub_id
    overlay: dict[str, Any] = {}
    notes: list[str] = []
    if checkpoint:
        own, tensors = _bare_state(architecture, arguments), read_tensors(checkpoint)
        copy = find_copy(tensors, own, source.prefix)
        averaged = "fc_norm.weight" in copy.tensors and "norm.weight" in missing_keys(
            copy.tensors, own
        )
        if averaged and "global_pool" not in arguments:
            arguments["global_pool"] = "avg"
            copy = find_copy(tensors, own := _bare_state(architecture, arguments), source.prefix)
            notes.append(_AVERAGED)
        overlay["state_dict"], choices = whole_state(copy, tensors, own)
        notes += choices
        if source.mean is None and source.name == architecture:
            (mean, std), remarks = normalisation_of(config, architecture, tensors, copy.prefix)
            notes += remarks
    try:
        # Loading through timm resamples position embeddings to the new size. A hub or a folder
        # as the `source` would outrank the checkpoint.
        clip = None if checkpoint else open_clip_files(architecture, source.folder or hub_id)
        if clip:
            overlay["file"] = str(clip.weights)
        elif hub_id and not checkpoint:
            with suppress(EntryNotFoundError):  # timm knows of further file names.
                hub_file(hub_id, "model.safetensors")
        own_config = replace(config, source=None, **overlay) if overlay else None
        model = timm.create_model(
            architecture if overlay else name, True, own_config, num_classes=0, **arguments
        )
    except Exception as error:
        cause, fix = _brief(error), "Check the name and its arguments, or give other weights."
        if checkpoint:
            cause = first_few(other_shapes(overlay["state_dict"], own), 3) or cause
        elif hub_id:
            fix = (
                f"Fetch model.safetensors from https://huggingface.co/{hub_id} by hand "
                "and give its path as backbone.weights."
            )
        raise InputError(f"the weights do not load into {name}: {cause}\n{fix}") from None
    try:
        features, workload = _one_pass(model, size)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take {size} px ({error}). Change image_size.") from None
    (folder / WEIGHTS_FILE).write_bytes(weights := serialise(model))
    backbone = Backbone(
        architecture=model.pretrained_cfg["architecture"],
        arguments=arguments,
        image_size=size,
        mean=mean,
        std=std,
        features=features,
        has_batchnorm=bool(batchnorms(model)),
        digest=hashlib.sha256(weights).hexdigest(),
        interpolation="bicubic"
        if config.interpolation == "bicubic" and not checkpoint
        else "bilinear",
    )
    tower = extract_tower(clip, folder / TEXT_FILE) if clip else None
    return Pretrained(
        backbone=backbone, text_tower=tower, workload=workload, notes=notes, folder=folder
    )


@torch.enable_grad()
def _one_pass(model: nn.Module, size: int) -> tuple[int, Workload]:
    """Return the number of features and the workload, as one image shows them."""
    saved: list[Tensor] = []
    keeping = saved_tensors_hooks(saved.append, torch.as_tensor)  # Nothing is ever unpacked.
    with FlopCounterMode(display=False) as counter, keeping:
        features = model.eval()(torch.zeros(1, 3, size, size)).shape[1]
    storages = {tensor.untyped_storage() for tensor in saved}
    storages -= {tensor.untyped_storage() for tensor in model.parameters()}
    activations = sum(storage.nbytes() for storage in storages)
    return features, Workload(flops=counter.get_total_flops(), activation_bytes=activations)


def stated_licence(source: BackboneSource) -> str | None:
    """Return the licence that timm states for its own weights, or None for any other weights."""
    if source.weights or source.download:
        return None
    try:
        return _timm_config(source.name)[0].license or None
    except InputError:  # Its folder or hub is out of reach by now.
        return None


def _bare_state(architecture: str, arguments: dict[str, Any]) -> dict[str, Tensor]:
    try:
        return timm.create_model(architecture, num_classes=0, **arguments).state_dict()
    except Exception as error:
        cause = _brief(error)
        raise InputError(f"timm cannot build {architecture} with {arguments}: {cause}") from None


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _timm_config(name: str) -> tuple[Any, str, dict[str, Any]]:
    """Return timm's description of the weights, their architecture and its arguments."""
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
