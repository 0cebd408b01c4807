"""`load_model`, and the model that it returns."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from adaptation.devices import chosen_device
from adaptation.errors import InputError
from adaptation.images.pixels import Picture, as_pictures, is_path
from adaptation.inference.exported import read_model
from adaptation.inference.heat_map_files import HeatMapFiles
from adaptation.inference.labelling import Labeller, UnreadableImages, image_paths
from adaptation.inference.predictor import Predictor
from adaptation.sources.options import ReadOptions


class AdaptedModel:
    """An exported model, as `load_model` returns it.

    `classes` and `metrics` are those of its run.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.classes, self.metrics = predictor.metadata.classes, predictor.metadata.metrics

    def predict(
        self,
        images: Picture | Iterable[Picture] | pd.DataFrame,
        *,
        top: int = 1,
        probabilities: bool = False,
        heatmaps: str | os.PathLike[str] | None = None,
        skip_unreadable: bool = False,
    ) -> pd.DataFrame:
        """Return the table that `adaptsweep predict` prints, with a row for each image.

        Args:
            images: One or several of: the path of an image, a folder or a table, a PIL image, and a
                uint8 or uint16 array (height, width, 3). Or a DataFrame with the column `path`.
            top: How many of the likeliest classes to give.
            probabilities: Whether to add a column `probability_CLASS` for every class.
            heatmaps: A folder to write each image's heat map to.
            skip_unreadable: Whether to warn of a file that cannot be read, and give it no row.

        Returns:
            Each image's `label`, calibrated `confidence` and `anomaly` flag, and `review` if the
            model has an operating point. If any image is a file, `path` comes first.
        """
        if top < 1:
            raise InputError(f"top is {top}. Ask for one class or more.")
        given = [images] if isinstance(images, pd.DataFrame) else as_pictures(images)
        pictures: list[Picture] = []
        for each in given:
            if isinstance(each, pd.DataFrame) or is_path(each):
                source = Path(each).expanduser() if is_path(each) else each
                pictures += image_paths(source, ReadOptions(), warnings.warn)
            else:
                pictures.append(each)
        folders = [Path(each) for each in given if is_path(each) and Path(each).is_dir()]
        maps = HeatMapFiles(Path(heatmaps).expanduser(), pictures, folders) if heatmaps else None
        labeller = Labeller(self._predictor, warnings.warn, top, probabilities, skip_unreadable)
        try:
            table = pd.concat(labeller.tables(pictures, maps), ignore_index=True)
        except UnreadableImages as error:
            raise InputError(
                f"{error}\nTo go on without them, give skip_unreadable=True."
            ) from None
        return table if any(map(is_path, pictures)) else table.drop(columns="path")


def load_model(folder: str | os.PathLike[str], device: str = "cpu") -> AdaptedModel:
    """Open a model that `adaptsweep export` wrote.

    It runs in the precision of its training where the device has that, and else in float32.

    Args:
        folder: The exported folder.
        device: A torch device, such as "cuda".

    Raises:
        InputError: The folder holds no complete exported model.
    """
    return AdaptedModel(read_model(Path(folder), chosen_device(device)))
