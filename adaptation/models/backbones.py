"""Where a backbone comes from, and its description once its weights are loaded."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, PositiveFloat, model_validator

from adaptation.downloads import Download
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


LOCAL, HUB = "local-dir:", "hf-hub:"
WEIGHTS_FILE, TEXT_FILE = "backbone.safetensors", "text.safetensors"
Interpolation = Literal["bilinear", "bicubic"]


def _typed(value: JsonValue) -> JsonValue:
    """Parse text as a number or a flag where it is one. A sweep's scalars are all read as text."""
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower() if value.isalpha() else value)
    return value


class BackboneSource(Settings):
    """A timm name or one of `NAMED`, optionally with other weights and their preprocessing.

    `arguments` go to timm's `create_model`. `prefix` says where a checkpoint holds the backbone.
    """

    name: str
    weights: str | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    interpolation: Interpolation | None = None
    arguments: dict[str, Annotated[JsonValue, AfterValidator(_typed)]] = Field(default_factory=dict)
    prefix: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _prefix_of_something(self) -> Self:
        if self.prefix is not None and not (self.weights or self.download):
            raise InputError("a prefix is that of a checkpoint's keys. Give its path as weights.")
        return self

    @property
    def folder(self) -> Path | None:
        return Path(self.name.removeprefix(LOCAL)) if self.name.startswith(LOCAL) else None

    @property
    def architecture(self) -> str:
        return NAMED[self.name][0] if self.name in NAMED else self.name

    @property
    def download(self) -> Download | None:
        """The file to download, or None if the weights are local or timm fetches them."""
        if self.weights is None:
            return NAMED[self.name][1] if self.name in NAMED else None
        if urlsplit(self.weights).scheme in ("http", "https"):
            return Download(self.weights, unique_name=False)
        return None


class Backbone(Settings):
    """All that is needed to rebuild a backbone and feed it. `digest` identifies its weights.

    That of an ensemble has `members`, each of which scales and resizes the images in its own way.
    """

    omitted_from_key: ClassVar = {"interpolation": "bilinear", "members": ()}

    architecture: str
    arguments: dict[str, JsonValue]
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    features: int
    has_batchnorm: bool
    digest: str
    interpolation: Interpolation = "bilinear"
    members: tuple["Backbone", ...] = ()

    @property
    def has_fixed_size(self) -> bool:
        """Whether it is built for one image size, as a vision transformer is."""
        return "img_size" in self.arguments

    @classmethod
    def ensemble_of(cls, members: Sequence["Backbone"]) -> Self:
        """Return the backbone whose features are those of its members, side by side."""
        return cls(
            architecture="+".join(member.architecture for member in members),
            arguments={},
            image_size=max(member.image_size for member in members),
            mean=(),
            std=(),
            features=sum(member.features for member in members),
            has_batchnorm=any(member.has_batchnorm for member in members),
            digest="+".join(member.digest for member in members),
            members=tuple(members),
        )


class TextTower(Settings):
    """All that is needed to rebuild the text encoder of CLIP. `digest` identifies its weights."""

    arguments: dict[str, JsonValue]
    quick_gelu: bool
    digest: str


class Workload(Settings):
    """What one image asks of a backbone: operations, and the bytes that training keeps of it."""

    flops: int
    activation_bytes: int

    @property
    def effort(self) -> int:
        """A number that grows like its time on a CPU, where moving a byte is like 40 operations."""
        return self.flops + 40 * self.activation_bytes


class Pretrained(Settings):
    """A backbone whose weights are in `folder`, with `notes` on how its checkpoint was read."""

    backbone: Backbone
    text_tower: TextTower | None
    workload: Workload
    notes: list[str]
    folder: Path

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS_FILE
