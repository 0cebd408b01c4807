"""Fetching a backbone, converted once into a cached form that needs no torch to identify."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from adaptation.data.downloads import building, cache_folder
from adaptation.data.fingerprints import file_digest
from adaptation.errors import InputError
from adaptation.models.backbones import Backbone, BackboneSource

_LAYOUT = 2  # Of a folder in the cache.


@dataclass(frozen=True)
class Pretrained:
    """`notes` tell of choices that were made in reading a checkpoint."""

    backbone: Backbone
    weights: Path
    notes: list[str]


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
    model = _folder_digests(source.folder) if source.folder else source.architecture
    options = source.model_dump(include={"arguments", "prefix"}, exclude_defaults=True)
    recipe = json.dumps([_LAYOUT, model, content, image_size, version("timm"), *options.items()])
    folder = cache_folder() / "backbones" / hashlib.sha256(recipe.encode()).hexdigest()[:20]
    if not folder.exists():
        from adaptation.models.checkpoints import convert
        from adaptation.models.tensor_files import NoWeights

        with building(folder) as draft:
            try:
                backbone, notes = convert(source, checkpoint, image_size, draft / "weights")
            except NoWeights:
                if source.download:
                    raise source.download.rejected("file of weights") from None
                raise
            if checkpoint and file_digest(checkpoint) != content:
                raise InputError(f"{checkpoint} changed while it was being read. Run again.")
            (draft / "backbone.json").write_text(backbone.model_dump_json())
            (draft / "notes.json").write_text(json.dumps(notes))
    backbone = Backbone.model_validate_json((folder / "backbone.json").read_bytes())
    normalisation = source.model_dump(include={"mean", "std"}, exclude_none=True)
    notes = json.loads((folder / "notes.json").read_bytes())
    return Pretrained(backbone.model_copy(update=normalisation), folder / "weights", notes)


def _folder_digests(folder: Path) -> list[str]:
    """Of the files that timm may read there."""
    if not (folder / "config.json").is_file():
        raise InputError(
            f"{folder} has no config.json. Give the folder that `export` or timm wrote."
        )
    read = (".json", ".safetensors", ".bin", ".pth")
    return [file_digest(file) for file in sorted(folder.iterdir()) if file.suffix in read]
