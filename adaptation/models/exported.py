"""Exported models: a folder that both `load_model` and plain timm open."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy.special import expit
from torch import Tensor, nn

from adaptation.data.images import Picture, as_pictures, in_parallel, square
from adaptation.devices import fastest_precision
from adaptation.errors import InputError
from adaptation.models.anomaly_scores import Distances, anomaly_scores
from adaptation.models.backbones import Backbone
from adaptation.models.confidence import log_odds
from adaptation.models.network import Classifier, Encoder, serialise
from adaptation.settings import DISTANCES, AnomalyScore, Fit, Precision

FORMAT = 2
_TIMM_CROP_MODES = {"crop": "center", "pad": "border", "squash": "squash"}
FILES = _CONFIG, _WEIGHTS, _DISTANCES = "config.json", "model.safetensors", "distances.safetensors"


class Card(BaseModel):
    """What goes with the weights.

    An image is flagged if minus its anomaly score is under the threshold. With `msp`, that is its
    log-odds.
    """

    protocol: str
    seed: int
    classes: list[str]
    stored_size: int
    image_size: int
    precision: Precision
    temperature: float
    anomaly_threshold: float
    metrics: dict[str, float]
    backbone: Backbone
    backbone_label: str | None = None
    fit: Fit = "crop"
    anomaly_score: AnomalyScore = "msp"

    @property
    def format_version(self) -> int:
        """The oldest that can hold it. A reader of format 1 would crop, and flag by softmax."""
        return 1 if (self.fit, self.anomaly_score) == ("crop", "msp") else 2


def _timm_model(card: Card) -> Any:
    backbone = card.backbone
    return timm.create_model(
        backbone.architecture, num_classes=len(card.classes), **backbone.arguments
    )


def _heads(model: Any) -> dict[str, nn.Linear]:
    """The layers that timm classifies with. A distilled model averages two."""
    names = model.pretrained_cfg["classifier"]
    return {name: model.get_submodule(name) for name in ([names] if type(names) is str else names)}


def save_model(
    model: Classifier, card: Card, folder: Path, distances: Distances | None = None
) -> None:
    whole, state = _timm_model(card), model.encoder.body.state_dict()
    for name, layer in _heads(whole).items():
        state[f"{name}.weight"] = model.head.weight.view_as(layer.weight)
        state[f"{name}.bias"] = model.head.bias
    try:
        whole.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"timm's {card.backbone.architecture} has no plain head: {error}"
        ) from None
    backbone = card.backbone
    preprocessing = {
        "input_size": [3, card.image_size, card.image_size],
        "mean": backbone.mean,
        "std": backbone.std,
        "crop_pct": 1.0,
        "crop_mode": _TIMM_CROP_MODES[card.fit],
        "interpolation": "bilinear",
    }
    kept = ("first_conv", "classifier", "fixed_input_size")
    for_timm = {
        "architecture": backbone.architecture,
        "num_classes": len(card.classes),
        "label_names": card.classes,
        "model_args": backbone.arguments,
        "pretrained_cfg": {key: whole.pretrained_cfg.get(key) for key in kept} | preprocessing,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WEIGHTS).write_bytes(serialise(whole))
    if distances:
        (folder / _DISTANCES).write_bytes(serialise(distances))
    config = {"format_version": card.format_version} | card.model_dump() | for_timm
    (folder / _CONFIG).write_text(json.dumps(config, indent=2))


class AdaptedModel:
    """An exported model. `classes` and `metrics` are those of its run."""

    def __init__(self, model: Classifier, card: Card, distances: Distances | None) -> None:
        self._model, self._card, self._distances = model, card, distances
        self.classes, self.metrics = card.classes, card.metrics

    def predict(self, images: Picture | Iterable[Picture]) -> pd.DataFrame:
        """A `label`, a calibrated `confidence` and an `anomaly` flag for each image.

        An image is a path, a PIL image, or a uint8 array (height, width, 3). Give one, or several.
        """
        pictures = as_pictures(images)
        card, parts = self._card, [np.empty((0, len(self.classes)), np.float32)]
        scores = [np.empty(0, np.float32)]
        # Whole batches at a time, as in the run, whose figures these then equal bit for bit.
        size = 8 * self._model.encoder.batch_size
        for start in range(0, len(pictures), size):
            chunks = in_parallel(
                lambda p: square(p, card.stored_size, card.fit), pictures[start : start + size]
            )
            logits, score = self._outputs(torch.from_numpy(np.concatenate(list(chunks))))
            parts.append(logits)
            scores.append(score)
        logits = np.concatenate(parts)
        return pd.DataFrame(
            {
                "label": np.array(self.classes)[logits.argmax(axis=1)],
                "confidence": expit(log_odds(logits / card.temperature), dtype=float),
                "anomaly": -np.concatenate(scores) < card.anomaly_threshold,
            }
        )

    @torch.no_grad()
    def _outputs(self, pixels: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Logits and anomaly scores."""
        features = self._model.encoder.extract(pixels.permute(0, 3, 1, 2))
        logits = self._model.head(features).cpu().numpy()
        return logits, anomaly_scores(logits, features, self._distances)[self._card.anomaly_score]


def load_model(folder: str | os.PathLike[str], device: str = "cpu") -> AdaptedModel:
    """Open what `adaptsweep export` wrote. It runs in its run's precision where that is native."""
    folder = Path(folder)
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
        if (version := config["format_version"]) > FORMAT:
            raise InputError(
                f"{folder} has model format {version}, and this adaptsweep reads up to format "
                f"{FORMAT}. Upgrade adaptsweep."
            )
        card = Card.model_validate(config)
        whole = _timm_model(card)
        whole.load_state_dict(state := load_file(folder / _WEIGHTS))
        distances = None
        if card.anomaly_score in DISTANCES:
            distances = Distances(load_file(folder / _DISTANCES)).to(device)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"{folder} is not a whole exported model ({error}). Write one with `adaptsweep export`."
        ) from None
    native = fastest_precision(torch.device(device)) == "bf16"
    encoder = Encoder(card.backbone, card.precision if native else "fp32")
    encoder.body.load_state_dict({key: state[key] for key in encoder.body.state_dict()})
    layer, head = (
        next(iter(_heads(whole).values())),
        nn.Linear(card.backbone.features, len(card.classes)),
    )
    head.load_state_dict({"weight": layer.weight.flatten(1), "bias": layer.bias})
    return AdaptedModel(Classifier(encoder.frozen(), head).to(device), card, distances)
