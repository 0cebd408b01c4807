"""Labelling new images with an exported model, a batch at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from adaptation.errors import InputError, plural
from adaptation.images.decoding import decode
from adaptation.images.deep import DeepImage, range_warning
from adaptation.images.fingerprints import describe_errors, describe_warnings, fingerprint_images
from adaptation.images.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES, Unreadable
from adaptation.images.pixels import OVERSAMPLING, Picture, fitted, in_parallel, is_path, square
from adaptation.images.rgb import to_rgb
from adaptation.inference.heat_map_files import HeatMapFiles
from adaptation.inference.heat_maps import heat_maps
from adaptation.inference.metadata import ModelMetadata
from adaptation.inference.predictor import Predictor
from adaptation.progress import counting
from adaptation.sources.files import list_frame, list_path
from adaptation.sources.options import ReadOptions

Warn = Callable[[str], None]


class _Read(NamedTuple):
    """An image's resized pixels, or else the `error` that reading it gave."""

    path: str | None
    pixels: np.ndarray | None = None
    warning: str = ""
    error: str = ""


def image_paths(given: Path | pd.DataFrame, options: ReadOptions, note: Warn) -> list[str]:
    """Return the paths of the images in a file, a folder or a table. Labels are not read."""
    unused = {"label": (), "group": None, "subgroup": None}
    columns = options.columns.model_copy(update=unused | ({} if options.split else {"split": None}))
    unlabelled = options.model_copy(update={"columns": columns})
    if isinstance(given, pd.DataFrame):
        listing, place = list_frame(given, unlabelled, Path()), "the DataFrame"
    elif given.is_file() and not given.name.lower().endswith(TABLE_SUFFIXES + ARCHIVE_SUFFIXES):
        return [str(given)]
    else:
        listing, place = list_path(given, options if given.is_dir() else unlabelled), str(given)
    for text in listing.notes + listing.warnings:
        note(f"{place}: {text}")
    return listing.table.image.tolist()


@dataclass(frozen=True)
class Labeller:
    """Makes tables of predictions, with the `top` classes or all their `probabilities`."""

    predictor: Predictor
    warn: Warn
    top: int = 1
    probabilities: bool = False
    skip_unreadable: bool = False

    def tables(
        self, pictures: Sequence[Picture], maps: HeatMapFiles | None = None
    ) -> Iterator[pd.DataFrame]:
        """Yield tables with a row for each picture, in order, and write any heat `maps`."""
        predictor, skipped = self.predictor, 0
        warnings: dict[str, str] = {}
        with counting("Labelling", len(pictures)) as add:
            for batch in predictor.batches(len(pictures)) or [slice(0, 0)]:
                found = chain(*in_parallel(partial(_read, predictor.metadata), pictures[batch]))
                numbered = dict(enumerate(found, batch.start))
                errors = {str(each.path): each.error for each in numbered.values() if each.error}
                if errors and not self.skip_unreadable:
                    raise _refusal(errors, pictures[batch.stop :])
                for path, error in errors.items():
                    self.warn(f"skipped {path}: {error}.")
                read = {number: each for number, each in numbered.items() if not each.error}
                warnings |= {str(each.path): each.warning for each in read.values() if each.warning}
                skipped += len(numbered) - len(read)
                yield self._table(read, maps)
                add(len(numbered))
        for warning in describe_warnings(warnings, warnings.values()):
            self.warn(warning)
        if skipped:
            self.warn(f"{skipped:,} of {plural(len(pictures), 'image')} could not be read.")

    def _table(self, read: dict[int, _Read], maps: HeatMapFiles | None) -> pd.DataFrame:
        predictor, pixels = self.predictor, np.array([each.pixels for each in read.values()])
        table = predictor.table(pixels, self.top, self.probabilities)
        table.insert(0, "path", [each.path for each in read.values()])
        if maps and read:
            classes = pd.Index(predictor.metadata.classes).get_indexer(table.label)
            for number, heat in zip(read, heat_maps(predictor.model, pixels, classes), strict=True):
                maps.write(number, heat, predictor.metadata)
        return table


def _read(metadata: ModelMetadata, picture: Picture) -> _Read:
    side, fit, value_range = metadata.stored_size, metadata.fit, metadata.value_range
    if not is_path(picture):
        return _Read(None, square(picture, side, fit, value_range))
    try:
        decoded = decode(Path(picture), OVERSAMPLING * side)
    except Unreadable as cause:
        return _Read(os.fspath(picture), error=str(cause))
    image, warning = decoded.image, decoded.warning
    if isinstance(image, DeepImage):
        warning = range_warning(image.extent, value_range) or warning
    return _Read(os.fspath(picture), fitted(to_rgb(image, value_range), side, fit), warning)


class UnreadableImages(InputError):
    """Some files cannot be read. The caller knows how to say that they can be skipped."""


def _refusal(errors: dict[str, str], later: Sequence[Picture]) -> UnreadableImages:
    """Return an error that names every unreadable file, including those not yet reached."""
    rest = [os.fspath(picture) for picture in later if is_path(picture)]
    errors |= zip(rest, (each.error for each in fingerprint_images(rest)), strict=True)
    return UnreadableImages("\n".join(describe_errors(errors, errors.values())))
