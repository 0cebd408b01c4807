"""Fetching a backbone. It is converted once and cached, so later runs need not import torch."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

from adaptation.cache import cached_folder
from adaptation.errors import InputError
from adaptation.images.fingerprints import file_digest
from adaptation.models.backbones import BackboneSource, Pretrained

_LAYOUT = 5  # The version of a cached folder's layout. Raise it when that changes.


def fetch_backbone(source: BackboneSource, image_size: int, exact: bool = True) -> Pretrained:
    """Return the backbone for inputs of `image_size`, downloading it if needed.

    Unless that size is `exact`, the backbone gets the nearest that suits it.
    """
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
    asked = image_size, exact, source.mean is None
    recipe = json.dumps([_LAYOUT, model, content, asked, version("timm"), *options.items()])

    def build(draft: Path) -> None:
        from adaptation.models.checkpoints import convert
        from adaptation.models.tensor_files import NoWeights

        try:
            converted = convert(source, checkpoint, image_size, exact, draft)
        except NoWeights:
            if source.download:
                raise source.download.rejected("file of weights") from None
            raise
        if checkpoint and file_digest(checkpoint) != content:
            raise InputError(f"{checkpoint} changed while it was being read. Run again.")
        (draft / "pretrained.json").write_text(converted.model_dump_json())

    folder = cached_folder(f"backbones/{hashlib.sha256(recipe.encode()).hexdigest()[:20]}", build)
    cached = Pretrained.model_validate_json((folder / "pretrained.json").read_bytes())
    stated = source.model_dump(include={"mean", "std", "interpolation"}, exclude_none=True)
    backbone = cached.backbone.model_copy(update=stated)
    return cached.model_copy(update={"backbone": backbone, "folder": folder})


def _folder_digests(folder: Path) -> list[str]:
    """Return the hashes of the files that timm may read in a model's folder."""
    if not (folder / "config.json").is_file():
        raise InputError(
            f"{folder} has no config.json. Give the folder that `export` or timm wrote."
        )
    read = (".json", ".safetensors", ".bin", ".pth")
    return [file_digest(file) for file in sorted(folder.iterdir()) if file.suffix in read]
