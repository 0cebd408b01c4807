"""Labelling new images with an exported model, a batch at a time."""

from collections.abc import Iterator, Sequence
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
from adaptation.images.pixels import OVERSAMPLING, fitted, in_parallel
from adaptation.images.rgb import to_rgb
from adaptation.inference.metadata import ModelMetadata
from adaptation.inference.predictor import Predictor
from adaptation.progress import counting
from adaptation.sources.files import list_path
from orchestrator.spec.data import Source
from orchestrator.store.store import Warn


class _Read(NamedTuple):
    """An image's resized pixels, or else the `error` that reading it gave."""

    path: str
    pixels: np.ndarray | None = None
    warning: str = ""
    error: str = ""


def image_paths(source: Source, note: Warn) -> list[str]:
    """Return the paths of the images in a file, a folder or a table. Labels are not read."""
    if source.path is None or source.limit or source.class_map:
        raise InputError("predict takes a path, with no limit or class_map. Remove the other keys.")
    path = Path(source.path).expanduser()
    if path.is_file() and not path.name.lower().endswith(TABLE_SUFFIXES + ARCHIVE_SUFFIXES):
        return [str(path)]
    if not path.is_dir():
        unused = {"label": (), "group": None, "subgroup": None}
        columns = source.columns.model_copy(
            update=unused | ({} if source.split else {"split": None})
        )
        source = source.model_copy(update={"columns": columns})
    listing = list_path(path, source)
    for text in listing.notes + listing.warnings:
        note(f"{path}: {text}")
    return listing.table.image.tolist()


def predict_paths(
    predictor: Predictor, paths: Sequence[str], top: int, skip_unreadable: bool, warn: Warn
) -> Iterator[pd.DataFrame]:
    """Yield tables of predictions, with a row for each image in the order of `paths`."""
    warnings: dict[str, str] = {}
    skipped = 0
    with counting("Labelling", len(paths)) as add:
        for batch in predictor.batches(len(paths)):
            found = list(chain(*in_parallel(partial(_read, predictor.metadata), paths[batch])))
            errors = {each.path: each.error for each in found if each.error}
            if errors and not skip_unreadable:
                raise _refusal(errors, paths, batch)
            for path, error in errors.items():
                warn(f"skipped {path}: {error}.")
            readable = [each for each in found if not each.error]
            warnings |= {each.path: each.warning for each in readable if each.warning}
            skipped += len(found) - len(readable)
            table = predictor.table(np.array([each.pixels for each in readable]), top)
            table.insert(0, "path", [each.path for each in readable])
            yield table.round(6)
            add(len(found))
    for warning in describe_warnings(warnings, warnings.values()):
        warn(warning)
    if skipped:
        warn(f"{skipped:,} of {plural(len(paths), 'image')} could not be read.")


def _read(metadata: ModelMetadata, path: str) -> _Read:
    try:
        decoded = decode(Path(path), OVERSAMPLING * metadata.stored_size)
    except Unreadable as cause:
        return _Read(path, error=str(cause))
    image, warning = decoded.image, decoded.warning
    if isinstance(image, DeepImage):
        warning = range_warning(image.extent, metadata.value_range) or warning
    pixels = fitted(to_rgb(image, metadata.value_range), metadata.stored_size, metadata.fit)
    return _Read(path, pixels, warning)


def _refusal(errors: dict[str, str], paths: Sequence[str], batch: slice) -> InputError:
    """Return an error that names every unreadable file, including those not yet reached."""
    rest = paths[batch.stop :]
    errors |= zip(rest, (each.error for each in fingerprint_images(rest)), strict=True)
    written = f"Only the first {plural(batch.start, 'row')} were written. " if batch.start else ""
    lines = describe_errors(errors, errors.values())
    return InputError(
        "\n".join([*lines, f"{written}To go on without them, add --skip-unreadable."])
    )
