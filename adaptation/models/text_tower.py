"""The text tower of a CLIP model in open_clip's format, and the zero-shot head that it gives."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub.errors import EntryNotFoundError
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import normalize

from adaptation.models.backbones import TextTower
from adaptation.models.hub import hub_file

CONFIG, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"
_PROJECTION, _SCALE = "visual.proj", "logit_scale"
_PLAIN_TOWER = {"context_length", "vocab_size", "width", "heads", "layers"}


class OpenClipFiles(NamedTuple):
    """The two files of a model in open_clip's format."""

    config: Path
    weights: Path


def open_clip_files(architecture: str, place: Path | str | None) -> OpenClipFiles | None:
    """Return the files in a folder or a hub's repository, or None if it has no such model."""
    if isinstance(place, Path):
        files = OpenClipFiles(place / CONFIG, place / WEIGHTS)
        return files if all(file.is_file() for file in files) else None
    if not (place and architecture.startswith("vit_") and "_clip_" in architecture):
        return None
    try:
        return OpenClipFiles(*(hub_file(place, name) for name in (CONFIG, WEIGHTS)))
    except EntryNotFoundError:
        return None


def extract_tower(files: OpenClipFiles, target: Path) -> TextTower | None:
    """Write the text tower to `target`, unless it is of another kind than the original CLIP's."""
    config = json.loads(files.config.read_bytes())["model_cfg"]
    with safe_open(files.weights, "pt") as source:
        names = source.keys()
        if _PROJECTION not in names or not _PLAIN_TOWER.issuperset(config["text_cfg"]):
            return None
        own = [name for name in names if name == _PROJECTION or not name.startswith("visual.")]
        target.write_bytes(weights := save({name: source.get_tensor(name).half() for name in own}))
    return TextTower(
        arguments=config["text_cfg"] | {"output_dim": config["embed_dim"]},
        quick_gelu=config.get("quick_gelu", False),
        digest=hashlib.sha256(weights).hexdigest(),
    )


@torch.no_grad()
def zero_shot_head(
    tower: TextTower, tensors: Mapping[str, Tensor], prompts: Sequence[str]
) -> dict[str, Tensor]:
    """Return the `projection` from image features to embeddings, and the `weight` of the head.

    CLIP's logits are the weight times the features, over the length of their embedding.
    """
    from open_clip.tokenizer import SimpleTokenizer
    from open_clip.transformer import QuickGELU, TextTransformer

    state = {name: tensor.float() for name, tensor in tensors.items()}
    projection, scale = state.pop(_PROJECTION), state.pop(_SCALE).exp()
    options: dict[str, Any] = {"act_layer": QuickGELU} if tower.quick_gelu else {}
    model = TextTransformer(**tower.arguments, **options).eval()
    model.load_state_dict(state, assign=True)
    tokens = SimpleTokenizer()(list(prompts), model.context_length)
    texts = normalize(torch.cat([model(batch) for batch in tokens.split(32)]), dim=1)
    # What all the texts share adds the same to every logit.
    return {"weight": scale * (texts - texts.mean(dim=0)) @ projection.T, "projection": projection}
