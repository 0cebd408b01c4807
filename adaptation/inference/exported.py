"""Writing and reading an exported model: a folder that both `load_model` and plain timm open."""

import json
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from adaptation.devices import fastest_precision
from adaptation.errors import InputError
from adaptation.inference.anomaly_scores import Distances
from adaptation.inference.metadata import ModelMetadata
from adaptation.inference.predictor import Predictor
from adaptation.models.backbones import Backbone
from adaptation.models.network import Classifier, Encoder, EnsembleEncoder, serialise
from adaptation.settings import DISTANCES, Precision

FORMAT = 3
_TIMM_CROP_MODES = {"crop": "center", "pad": "border", "squash": "squash"}
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_HEAD, _DISTANCES = "head.safetensors", "distances.safetensors"
SEEN_IMAGES = "seen-images.txt"  # The hashes of the images that made the model, one on each line.
FILES = _CONFIG, _WEIGHTS, _HEAD, _DISTANCES, SEEN_IMAGES, "member-[0-9]"  # As patterns.


def _head_names(model: Any) -> list[str]:
    """Return the names of a timm model's classifier layers. A distilled model has two."""
    names = model.pretrained_cfg["classifier"]
    return [names] if isinstance(names, str) else list(names)


@torch.no_grad()
def _with_head(model: Classifier) -> Any | None:
    """Return timm's own classifier with these weights, or None if it would give other logits.

    That happens in families whose classifier is more than a linear layer.
    """
    body, head, backbone = model.encoder.body.eval(), model.head, model.encoder.backbone
    arguments = backbone.arguments | {"num_classes": head.out_features}
    whole, state = timm.create_model(backbone.architecture, **arguments).eval(), body.state_dict()
    try:
        for name in _head_names(whole):
            state[f"{name}.weight"] = head.weight.view_as(whole.get_submodule(name).weight)
            state[f"{name}.bias"] = head.bias
        whole.load_state_dict(state)
    except (RuntimeError, AttributeError):
        return None
    shape = 2, 3, backbone.image_size, backbone.image_size
    trial = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = head(body(trial))
    return whole if (whole(trial) - expected).norm() <= 1e-3 * expected.norm() else None


def member_folders(folder: Path, backbone: Backbone) -> list[Path]:
    """Return where each timm model of an export is: a subfolder for each member of an ensemble."""
    return [folder / f"member-{n}" for n in range(1, len(backbone.members) + 1)] or [folder]


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    head = nn.Linear(weight.shape[1], len(weight))
    head.load_state_dict({"weight": weight, "bias": bias})
    return head


def save_model(
    model: Classifier, metadata: ModelMetadata, folder: Path, distances: Distances | None = None
) -> ModelMetadata:
    """Write the model's files to `folder`, and return the metadata as it was written.

    An ensemble becomes one classifier for each member. The sum of their logits is its own.
    """
    encoders, plain = model.encoder.members, []
    weights = model.head.weight.split([each.backbone.features for each in encoders], dim=1)
    places = member_folders(folder, metadata.backbone)
    for encoder, weight, place in zip(encoders, weights, places, strict=True):
        member = Classifier(encoder, _linear(weight, model.head.bias / len(encoders)))
        plain.append(_save_for_timm(member, metadata, place))
    if distances:
        (folder / _DISTANCES).write_bytes(serialise(distances))
    metadata = metadata.model_copy(update={"plain_head": all(plain)})
    for_timm = json.loads((folder / _CONFIG).read_bytes()) if folder in places else {}
    config = {"format_version": FORMAT} | metadata.model_dump() | for_timm
    (folder / _CONFIG).write_text(json.dumps(config, indent=2))
    return metadata


def _save_for_timm(model: Classifier, metadata: ModelMetadata, folder: Path) -> bool:
    """Write a folder that timm opens, and return whether timm's model includes the head."""
    whole, backbone = _with_head(model), model.encoder.backbone
    folder.mkdir(exist_ok=True)
    if whole is None:
        (folder / _HEAD).write_bytes(serialise(model.head))
    (folder / _WEIGHTS).write_bytes(serialise(model.encoder.body if whole is None else whole))
    own = {
        "input_size": [3, backbone.image_size, backbone.image_size],
        "mean": backbone.mean,
        "std": backbone.std,
        "crop_pct": 1.0,
        "crop_mode": _TIMM_CROP_MODES[metadata.fit],
        "interpolation": backbone.interpolation,
        "license": metadata.licence,
    }
    family = model.encoder.body.pretrained_cfg
    kept = {key: family.get(key) for key in ("first_conv", "classifier", "fixed_input_size")}
    config = {
        "architecture": backbone.architecture,
        "num_classes": 0 if whole is None else len(metadata.classes),
        "label_names": metadata.classes,
        "model_args": backbone.arguments,
        "pretrained_cfg": kept | own,
    }
    (folder / _CONFIG).write_text(json.dumps(config, indent=2))
    return whole is not None


def _read_member(folder: Path, backbone: Backbone, precision: Precision) -> Classifier:
    encoder, state = Encoder(backbone, precision), load_file(folder / _WEIGHTS)
    encoder.body.load_state_dict({key: state[key] for key in encoder.body.state_dict()})
    if (folder / _HEAD).exists():
        return Classifier(encoder, _linear(**load_file(folder / _HEAD)))
    name = _head_names(encoder.body)[0]
    return Classifier(encoder, _linear(state[f"{name}.weight"].flatten(1), state[f"{name}.bias"]))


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
        backbone, native = metadata.backbone, fastest_precision(device) == "bf16" and not exact
        places = zip(member_folders(folder, backbone), backbone.members or [backbone], strict=True)
        members = [_read_member(*each, metadata.precision if native else "fp32") for each in places]
        encoders = [member.encoder for member in members]
        encoder = EnsembleEncoder(encoders) if backbone.members else encoders[0]
        head = nn.Linear(backbone.features, len(metadata.classes))
        weight = torch.cat([member.head.weight for member in members], dim=1)
        head.load_state_dict({"weight": weight, "bias": sum(each.head.bias for each in members)})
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
