"""Writing and reading an exported model: a folder that both `load_model` and plain timm open."""

import json
import os
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from adaptation.devices import fastest_precision
from adaptation.errors import InputError
from adaptation.inference.anomaly_scores import Distances
from adaptation.inference.metadata import ModelMetadata
from adaptation.inference.predictor import AdaptedModel, Predictor
from adaptation.models.network import Classifier, Encoder, serialise
from adaptation.settings import DISTANCES

FORMAT = 3
_TIMM_CROP_MODES = {"crop": "center", "pad": "border", "squash": "squash"}
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_HEAD, _DISTANCES = "head.safetensors", "distances.safetensors"
SEEN_IMAGES = "seen-images.txt"  # The hashes of the images that made the model, one on each line.
FILES = _CONFIG, _WEIGHTS, _HEAD, _DISTANCES, SEEN_IMAGES


def _head_names(model: Any) -> list[str]:
    """Return the names of a timm model's classifier layers. A distilled model has two."""
    names = model.pretrained_cfg["classifier"]
    return [names] if isinstance(names, str) else list(names)


@torch.no_grad()
def _with_head(model: Classifier, metadata: ModelMetadata) -> Any | None:
    """Return timm's own classifier with these weights, or None if it would give other logits.

    That happens in families whose classifier is more than a linear layer.
    """
    body, head, backbone = model.encoder.body.eval(), model.head, metadata.backbone
    arguments = backbone.arguments | {"num_classes": len(metadata.classes)}
    whole, state = timm.create_model(backbone.architecture, **arguments).eval(), body.state_dict()
    try:
        for name in _head_names(whole):
            state[f"{name}.weight"] = head.weight.view_as(whole.get_submodule(name).weight)
            state[f"{name}.bias"] = head.bias
        whole.load_state_dict(state)
    except (RuntimeError, AttributeError):
        return None
    shape = 2, 3, metadata.image_size, metadata.image_size
    trial = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = head(body(trial))
    return whole if (whole(trial) - expected).norm() <= 1e-3 * expected.norm() else None


def save_model(
    model: Classifier, metadata: ModelMetadata, folder: Path, distances: Distances | None = None
) -> ModelMetadata:
    """Write the model's files to `folder`, and return the metadata as it was written."""
    whole, backbone = _with_head(model, metadata), metadata.backbone
    metadata = metadata.model_copy(update={"plain_head": whole is not None})
    if whole is None:
        (folder / _HEAD).write_bytes(serialise(model.head))
    (folder / _WEIGHTS).write_bytes(serialise(model.encoder.body if whole is None else whole))
    if distances:
        (folder / _DISTANCES).write_bytes(serialise(distances))
    own = {
        "input_size": [3, metadata.image_size, metadata.image_size],
        "mean": backbone.mean,
        "std": backbone.std,
        "crop_pct": 1.0,
        "crop_mode": _TIMM_CROP_MODES[metadata.fit],
        "interpolation": backbone.interpolation,
        "license": metadata.licence,
    }
    family = model.encoder.body.pretrained_cfg
    kept = {key: family.get(key) for key in ("first_conv", "classifier", "fixed_input_size")}
    for_timm = {
        "architecture": backbone.architecture,
        "num_classes": len(metadata.classes) if metadata.plain_head else 0,
        "label_names": metadata.classes,
        "model_args": backbone.arguments,
        "pretrained_cfg": kept | own,
    }
    config = {"format_version": FORMAT} | metadata.model_dump() | for_timm
    (folder / _CONFIG).write_text(json.dumps(config, indent=2))
    return metadata


def read_model(folder: Path, device: torch.device, exact: bool = False) -> Predictor:
    """Return a Predictor for an exported model.

    It runs in the precision of its training where the device has that, or in float32 if `exact`.
    """
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
        if (version := config["format_version"]) > FORMAT:
            raise InputError(
                f"{folder} has model format {version}, and this adaptsweep reads up to format "
                f"{FORMAT}. Upgrade adaptsweep."
            )
        metadata = ModelMetadata.model_validate(config)
        native = fastest_precision(device) == "bf16" and not exact
        encoder = Encoder(metadata.backbone, metadata.precision if native else "fp32")
        state = load_file(folder / _WEIGHTS)
        encoder.body.load_state_dict({key: state[key] for key in encoder.body.state_dict()})
        head = nn.Linear(metadata.backbone.features, len(metadata.classes))
        if metadata.plain_head:
            name = _head_names(encoder.body)[0]
            weight, bias = state[f"{name}.weight"], state[f"{name}.bias"]
            head.load_state_dict({"weight": weight.flatten(1), "bias": bias})
        else:
            head.load_state_dict(load_file(folder / _HEAD))
        distances = None
        if metadata.anomaly_score in DISTANCES:
            distances = Distances(load_file(folder / _DISTANCES)).to(device)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{folder} is not a whole exported model ({error}). Write one with `adaptsweep export`."
        ) from None
    return Predictor(Classifier(encoder.frozen(), head).to(device), metadata, distances)


def load_model(folder: str | os.PathLike[str], device: str = "cpu") -> AdaptedModel:
    """Open a model that `adaptsweep export` wrote.

    It runs in the precision of its training where the device has that, and else in float32.

    Args:
        folder: The exported folder.
        device: A torch device, such as "cuda".

    Raises:
        InputError: The folder holds no complete exported model.
    """
    return AdaptedModel(read_model(Path(folder), torch.device(device)))
