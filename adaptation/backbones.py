"""Pretrained backbones, converted once into a cached form that needs no torch to identify."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import PositiveFloat, model_validator

from adaptation.data.downloads import Download, building, cache_folder
from adaptation.data.fingerprints import file_digest
from adaptation.errors import InputError
from adaptation.settings import Settings

NAMED = {
    "mocov2_resnet50": (
        "resnet50",
        Download(
            "https://dl.fbaipublicfiles.com/moco/moco_checkpoints/moco_v2_800ep/"
            "moco_v2_800ep_pretrain.pth.tar",
            md5="a04e12f8",  # The authors publish these eight digits only.
        ),
    )
}


class BackboneSource(Settings):
    """A timm name or one of `NAMED`, optionally with other weights and their normalisation."""

    name: str
    weights: str | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def architecture(self) -> str:
        return NAMED[self.name][0] if self.name in NAMED else self.name

    @property
    def download(self) -> Download | None:
        """The file to fetch, unless the weights are a local file or come through timm."""
        if self.weights is None:
            return NAMED[self.name][1] if self.name in NAMED else None
        if urlsplit(self.weights).scheme in ("http", "https"):
            return Download(self.weights, shared_name=False)
        return None


class Backbone(Settings):
    """All that is needed to rebuild a backbone and feed it. `digest` identifies its weights."""

    architecture: str
    arguments: dict[str, int]
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    features: int
    has_batchnorm: bool
    digest: str


@dataclass(frozen=True)
class Pretrained:
    backbone: Backbone
    weights: Path


def fetch_backbone(source: BackboneSource, image_size: int | None) -> Pretrained:
    """The backbone for inputs of `image_size` (default: its own), downloaded if need be."""
    checkpoint = None
    if source.download:
        checkpoint = source.download.fetch()
    elif source.weights:
        checkpoint = Path(source.weights)
        if not checkpoint.is_file():
            raise InputError(f"there is no weights file {checkpoint}. Correct the path.")
    content = checkpoint and file_digest(checkpoint)
    recipe = json.dumps([source.architecture, content, image_size, version("timm")])
    folder = cache_folder() / "backbones" / hashlib.sha256(recipe.encode()).hexdigest()[:20]
    if not folder.exists():
        from adaptation.checkpoints import convert

        with building(folder) as draft:
            backbone = convert(source.architecture, checkpoint, image_size, draft / "weights")
            (draft / "backbone.json").write_text(backbone.model_dump_json())
    backbone = Backbone.model_validate_json((folder / "backbone.json").read_bytes())
    normalisation = source.model_dump(include={"mean", "std"}, exclude_none=True)
    return Pretrained(backbone.model_copy(update=normalisation), folder / "weights")
