"""The content hash and basic facts of each file, cached by its path, size and modification time."""

import hashlib
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from adaptation.cache import cache_folder
from adaptation.errors import InputError, first_few, plural
from adaptation.images.decoding import BROKEN, decode
from adaptation.images.formats import Unreadable
from adaptation.images.pixel_cache import PixelCache
from adaptation.images.pixels import OVERSAMPLING, THUMBNAIL, fitted, in_parallel, thumbnail
from adaptation.progress import counting

_SCHEMA = """
CREATE TABLE IF NOT EXISTS files (stamp PRIMARY KEY, digest, side);
CREATE TABLE IF NOT EXISTS pictures
    (stamp PRIMARY KEY, digest, width, height, blank, format, warning);
CREATE TABLE IF NOT EXISTS thumbnails (digest PRIMARY KEY, pixels);
"""
_ROWS_A_COMMIT = 1000
_CHANGED = "changed while it was being read. Run again once nothing writes to the images"


class Fingerprint(NamedTuple):
    """An image's content hash and the facts that the audit needs, or else an `error`."""

    digest: str = ""
    width: int = 0
    height: int = 0
    blank: bool = False
    format: str = ""
    warning: str = ""
    error: str = ""


def file_digest(path: Path) -> str:
    """Return the hash of a file's content, from the cache if the file is unchanged."""
    with _database() as database:
        stamp = _stamp(str(path))
        if row := database.execute("SELECT digest FROM files WHERE stamp = ?", [stamp]).fetchone():
            return row[0]
        digest = _hash(path)
        with database:
            database.execute("REPLACE INTO files VALUES (?, ?, 0)", [stamp, digest])
        return digest


def fingerprint_images(
    paths: Sequence[str], pixel_cache: PixelCache | None = None
) -> list[Fingerprint]:
    """Return each file's Fingerprint.

    A file that is not in the cache is decoded in full, to find any damage, and its resized pixels
    are put in `pixel_cache`.
    """
    known: dict[str, Fingerprint] = {}
    new, distinct = [], dict.fromkeys(paths)
    with _database() as database, counting("Checking", len(distinct)) as add:
        for path in distinct:
            query = "SELECT * FROM pictures WHERE stamp = ?"
            if row := database.execute(query, [stamp := _stamp(path)]).fetchone():
                known[path] = Fingerprint(*row[1:])
                add(1)
            else:
                new.append((path, stamp))
        for start in range(0, len(new), _ROWS_A_COMMIT):
            batch, inspected = new[start : start + _ROWS_A_COMMIT], []
            for chunk in in_parallel(partial(_inspect, pixel_cache), [path for path, _ in batch]):
                inspected += chunk
                add(len(chunk))
            with database:
                for (path, stamp), (found, small) in zip(batch, inspected, strict=True):
                    known[path] = found
                    if not found.error:
                        _remember(database, stamp, found, small)
    return [known[path] for path in paths]


def read_unchanged(name: str, digest: str, at_least: int) -> Image.Image:
    """Decode the file `name`. Raises InputError if its hash is no longer `digest`."""
    try:
        decoded = decode(Path(name), at_least)
    except Unreadable:
        decoded = None
    if decoded and _hash(Path(name), decoded.variant) == digest:
        return decoded.image
    with _database() as database, database:  # Its size and time may be unchanged.
        database.execute("DELETE FROM pictures WHERE stamp = ?", [_stamp(name)])
    raise InputError(
        f"{name} changed or went missing after it was checked. "
        "Run again once nothing writes to the images."
    )


def cached_thumbnails(digests: Iterable[str]) -> np.ndarray:
    """Return the thumbnails (n, side, side) of files that have been fingerprinted."""
    query = "SELECT pixels FROM thumbnails WHERE digest = ?"
    with _database() as database:
        content = b"".join(database.execute(query, [each]).fetchone()[0] for each in digests)
    return np.frombuffer(content, np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL)


def is_blank(image: Image.Image) -> bool:
    """Return whether the image is all of one colour, allowing for compression noise."""
    return max(high - low for low, high in np.array(image.getextrema())) <= 2


def require_readable(paths: Iterable[str], errors: Iterable[str]) -> None:
    if lines := describe_errors(paths, errors):
        raise InputError("\n".join(lines))


def describe_errors(paths: Iterable[str], errors: Iterable[str]) -> list[str]:
    """Return one message for each cause of error, with the files that have it.

    Up to 100 damaged files are named, as the user must fix those one by one.
    """
    lines = []
    for cause, files in _by_cause(paths, errors).items():
        names = first_few(files, 100 if cause == BROKEN else 3)
        lines.append(f"{plural(len(files), 'file')} cannot be read: {cause}.\n  {names}")
    return lines


def describe_warnings(paths: Iterable[str], warnings: Iterable[str]) -> list[str]:
    """Return one message for each kind of warning, with a count and an example file."""
    return [
        f"In {plural(len(files), 'image')}, such as {files[0]}, {warning}."
        for warning, files in _by_cause(paths, warnings).items()
    ]


def _by_cause(paths: Iterable[str], causes: Iterable[str]) -> dict[str, list[str]]:
    """Group the paths by their cause, in sorted order, leaving out those that have none."""
    grouped = defaultdict(list)
    for cause, path in sorted({pair for pair in zip(causes, paths, strict=True) if pair[0]}):
        grouped[cause].append(path)
    return grouped


def _inspect(pixel_cache: PixelCache | None, name: str) -> tuple[Fingerprint, bytes]:
    path, stamp = Path(name), _stamp(name)
    sides = pixel_cache.sides_for(path.stat().st_size) if pixel_cache and path.is_file() else []
    try:
        scales = [decode(path, OVERSAMPLING * side) for side in sides]
        decoded = scales[0] if scales else decode(path, 2 * THUMBNAIL)
    except Unreadable as cause:
        return Fingerprint(error=str(cause)), b""
    digest, small = _hash(path, decoded.variant), thumbnail(decoded.image)
    if _stamp(name) != stamp:
        return Fingerprint(error=_CHANGED), b""
    if pixel_cache:
        for side, scale in zip(sides, scales, strict=True):
            pixel_cache.put(digest, fitted(scale.image, side, pixel_cache.fit))
    blank = bool(np.ptp(small) <= 2 and is_blank(decoded.image))
    return Fingerprint(
        digest, *decoded.size, blank, decoded.format, decoded.warning
    ), small.tobytes()


def _hash(path: Path, variant: str = "") -> str:
    with path.open("rb") as stream:
        hashed = hashlib.file_digest(stream, "sha256")
    hashed.update(variant.encode())
    return hashed.hexdigest()[:32]


def _stamp(path: str) -> bytes:
    try:
        status = Path(path).stat()
    except OSError:
        return os.fsencode(path)
    return os.fsencode(f"{status.st_size}:{status.st_mtime_ns}:{Path(path).absolute()}")


def _remember(database: sqlite3.Connection, stamp: bytes, found: Fingerprint, small: bytes) -> None:
    database.execute("REPLACE INTO pictures VALUES (?, ?, ?, ?, ?, ?, ?)", [stamp, *found[:-1]])
    database.execute("INSERT OR IGNORE INTO thumbnails VALUES (?, ?)", [found.digest, small])


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / "fingerprints.db", timeout=60)) as database:
        database.executescript(_SCHEMA)
        yield database
