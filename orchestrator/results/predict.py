"""Labelling new images with an exported model, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from adaptation.data.decoding import decode
from adaptation.data.files import list_path
from adaptation.data.fingerprints import describe_doubts, describe_faults, fingerprint_images
from adaptation.data.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES, Unreadable
from adaptation.data.images import OVERSAMPLING, fitted, in_parallel
from adaptation.errors import InputError, counted
from adaptation.models.card import Card
from adaptation.models.predictor import Predictor
from adaptation.progress import counting
from orchestrator.spec.data import Source
from orchestrator.store.store import Warn


class _Read(NamedTuple):
    """An image's square, or else the `fault` for which it has none."""

    path: str
    pixels: np.ndarray | None = None
    doubt: str = ""
    fault: str = ""


def image_paths(source: Source, note: Warn) -> list[str]:
    """Of an image, a folder or a table. A table's labels are not read."""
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
    for text in listing.notes + listing.doubts:
        note(f"{path}: {text}")
    return listing.table.image.tolist()


def predict_paths(
    predictor: Predictor, paths: Sequence[str], top: int, skip_unreadable: bool, warn: Warn
) -> Iterator[pd.DataFrame]:
    """Tables with a row for each image, in order. Each image is decoded once."""
    doubts: dict[str, str] = {}
    skipped = 0
    with counting("Labelling", len(paths)) as add:
        for batch in predictor.batches(len(paths)):
            found = list(chain(*in_parallel(partial(_read, predictor.card), paths[batch])))
            faults = {each.path: each.fault for each in found if each.fault}
            if faults and not skip_unreadable:
                raise _refusal(faults, paths, batch)
            for path, fault in faults.items():
                warn(f"skipped {path}: {fault}.")
            sound = [each for each in found if not each.fault]
            doubts |= {each.path: each.doubt for each in sound if each.doubt}
            skipped += len(found) - len(sound)
            table = predictor.table(np.array([each.pixels for each in sound]), top)
            table.insert(0, "path", [each.path for each in sound])
            yield table.round(6)
            add(len(found))
    for doubt in describe_doubts(doubts, doubts.values()):
        warn(doubt)
    if skipped:
        warn(f"{skipped:,} of {counted(len(paths), 'image')} could not be read.")


def _read(card: Card, path: str) -> _Read:
    try:
        decoded = decode(Path(path), OVERSAMPLING * card.stored_size)
    except Unreadable as cause:
        return _Read(path, fault=str(cause))
    return _Read(path, fitted(decoded.image, card.stored_size, card.fit), decoded.doubt)


def _refusal(faults: dict[str, str], paths: Sequence[str], batch: slice) -> InputError:
    """It names the unreadable files that are yet to come too, so that all can be mended at once."""
    rest = paths[batch.stop :]
    faults |= zip(rest, (each.fault for each in fingerprint_images(rest)), strict=True)
    written = f"Only the first {counted(batch.start, 'row')} were written. " if batch.start else ""
    lines = describe_faults(faults, faults.values())
    return InputError(
        "\n".join([*lines, f"{written}To go on without them, add --skip-unreadable."])
    )
