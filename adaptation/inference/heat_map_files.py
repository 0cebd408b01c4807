"""Writing each image's heat map into a folder, as a picture and as an array."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adaptation.errors import InputError, first_few
from adaptation.images.pixels import Picture, is_path, read_image
from adaptation.inference.heat_maps import over_whole_image, overlaid
from adaptation.inference.metadata import ModelMetadata

_LONGEST_SIDE = 1024  # Of the picture. The array has the image's own size.


class HeatMapFiles:
    """The files in `folder` for the maps of `pictures`, whose subfolders mirror those of `inputs`.

    Raises InputError if one of them exists, as it might be one of the images.
    """

    def __init__(self, folder: Path, pictures: Sequence[Picture], inputs: Sequence[Path]) -> None:
        files = {n: Path(each).absolute() for n, each in enumerate(pictures) if is_path(each)}
        above = [*(file.parent for file in files.values()), *map(Path.absolute, inputs)]
        root = os.path.commonpath(list(map(os.path.normpath, above))) if above else ""
        names = [
            Path(os.path.relpath(files[number], root) if number in files else f"{number}.png")
            for number in range(len(pictures))
        ]
        shared = Counter(str(name.with_suffix("")).casefold() for name in set(names))
        # Where a.jpg and a.png lie side by side, each keeps its suffix.
        self._stems = [
            folder / (name if shared[str(stem).casefold()] > 1 else stem)
            for name, stem in ((name, name.with_suffix("")) for name in names)
        ]
        self._pictures = pictures
        wanted = (f"{stem}.{suffix}" for stem in self._stems for suffix in ("png", "npy"))
        if taken := list(filter(os.path.lexists, wanted)):
            raise InputError(
                f"heat maps would replace {first_few(taken, 3)}. Give them another folder."
            )

    def write(self, number: int, heat: np.ndarray, metadata: ModelMetadata) -> None:
        image, stem = read_image(self._pictures[number], metadata.value_range), self._stems[number]
        whole = over_whole_image(heat, image.size, metadata.fit)
        stem.parent.mkdir(parents=True, exist_ok=True)
        np.save(f"{stem}.npy", whole)
        (smaller := image.copy()).thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        overlaid(smaller, whole).save(f"{stem}.png")
