"""A backbone as a sweep names it, and as it is known once its weights are at hand."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import PositiveFloat, model_validator

from adaptation.data.downloads import Download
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
