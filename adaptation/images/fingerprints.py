"""The content hash and basic facts of each file, cached by its path, size and times of change."""

import hashlib
import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from adaptation.cache import cache_folder
from adaptation.errors import InputError, first_few, plural
from adaptation.images.archives import file_of, open_image
from adaptation.images.decoding import BROKEN, decode
from adaptation.images.deep import DeepImage
from adaptation.images.formats import Unreadable
from adaptation.images.pixel_cache import PixelCache
from adaptation.images.pixels import OVERSAMPLING, THUMBNAIL, in_parallel, own_contrast, thumbnail
from adaptation.progress import counting

_IMAGES = "images_2"  # Raise the number whenever a file is decoded to other pixels than before.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS digests (stamp PRIMARY KEY, digest);
CREATE TABLE IF NOT EXISTS {_IMAGES}
    (stamp PRIMARY KEY, digest, width, height, blank, format, warning, low, high);
CREATE TABLE IF NOT EXISTS thumbnails (digest PRIMARY KEY, pixels);
"""
_ROWS_A_COMMIT = 1000
_CHANGED = "changed while it was being read. Run again once nothing writes to the images"


Result = TypeVar("Result")


class Fingerprint(NamedTuple):
    """An image's content hash and the facts that the audit needs, or else an `error`.

    `low` and `high` are the extent of its values if it has more than 8 bits, and else NaN.
    """

    digest: str = ""
    width: int = 0
    height: int = 0
    blank: bool = False
    format: str = ""
    warning: str = ""
    low: float | None = math.nan
    high: float | None = math.nan
    error: str = ""


def file_digest(path: Path) -> str:
    """Return the hash of a file's content, from the cache if the file is unchanged."""

    def look_up(database: sqlite3.Connection) -> str:
        query, stamp = "SELECT digest FROM digests WHERE stamp = ?", _stamp(str(path))
        if row := database.execute(query, [stamp]).fetchone():
            return row[0]
        digest = _hash(path)
        with database:
            database.execute("REPLACE INTO digests VALUES (?, ?)", [stamp, digest])
        return digest

    return _with_database(look_up)


def fingerprint_images(
    paths: Sequence[str], pixel_cache: PixelCache | None = None
) -> list[Fingerprint]:
    """Return each file's Fingerprint.

    A file that is not in the cache is decoded in full, to find any damage, and its resized pixels
    are put in `pixel_cache`.
    """
    known = _with_database(partial(_fingerprints, list(dict.fromkeys(paths)), pixel_cache))
    return [known[path] for path in paths]


def _fingerprints(
    paths: list[str], pixel_cache: PixelCache | None, database: sqlite3.Connection
) -> dict[str, Fingerprint]:
    known, new = {}, []
    with counting("Checking", len(paths)) as add:
        for path in paths:
            query = f"SELECT * FROM {_IMAGES} WHERE stamp = ?"
            if row := database.execute(query, [stamp := _stamp(path)]).fetchone():
                known[path] = Fingerprint(*row[1:])
                add(1)
            else:
                new.append((path, stamp))
        for start in range(0, len(new), _ROWS_A_COMMIT):
            batch, inspected = new[start : start + _ROWS_A_COMMIT], []
            for chunk in in_parallel(partial(_inspect, pixel_cache), batch):
                inspected += chunk
                add(len(chunk))
            with database:
                for (path, stamp), (found, small) in zip(batch, inspected, strict=True):
                    known[path] = found
                    if not found.error:
                        _remember(database, stamp, found, small)
    return known


def read_unchanged(name: str, digest: str, at_least: int) -> Image.Image | DeepImage:
    """Decode the file `name`. Raises InputError if its hash is no longer `digest`."""
    try:
        decoded = decode(Path(name), at_least)
    except Unreadable:
        decoded = None
    if decoded and _hash(Path(name), decoded.variant) == digest:
        return decoded.image

    def forget(database: sqlite3.Connection) -> None:
        with database:  # On a file system with a coarse clock, its stamp may be unchanged.
            database.execute(f"DELETE FROM {_IMAGES} WHERE stamp = ?", [_stamp(name)])

    _with_database(forget)
    raise InputError(
        f"{name} changed or went missing after it was checked. "
        "Run again once nothing writes to the images."
    )


def file_thumbnails(paths: Sequence[str], digests: Sequence[str]) -> np.ndarray:
    """Return the thumbnails (n, side, side) of fingerprinted files, from the cache if possible."""

    def look_up(database: sqlite3.Connection) -> np.ndarray:
        found = np.empty((len(paths), THUMBNAIL, THUMBNAIL), np.uint8)
        query = "SELECT pixels FROM thumbnails WHERE digest = ?"
        for own, path, digest in zip(found, paths, digests, strict=True):
            if row := database.execute(query, [digest]).fetchone():
                own[:] = np.frombuffer(row[0], np.uint8).reshape(own.shape)
            else:
                own[:] = thumbnail(own_contrast(read_unchanged(path, digest, 2 * THUMBNAIL)))
        return found

    return _with_database(look_up)


def described(image: Image.Image | DeepImage) -> tuple[Fingerprint, np.ndarray]:
    """Return the facts of a Fingerprint that come from the pixels, and the thumbnail."""
    small = thumbnail(rgb := own_contrast(image))
    low, high = image.extent if isinstance(image, DeepImage) else (math.nan, math.nan)
    blank = bool(np.ptp(small) <= 2 and _is_blank(rgb))
    return Fingerprint("", *image.size, blank, "pixels", low=low, high=high), small


def _is_blank(image: Image.Image) -> bool:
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


def _inspect(pixel_cache: PixelCache | None, file: tuple[str, bytes]) -> tuple[Fingerprint, bytes]:
    """Return the Fingerprint and thumbnail of a file, given its name and its stamp before."""
    name, stamp = file
    path = Path(name)
    sides = pixel_cache.sides_for(path.stat().st_size) if pixel_cache and path.is_file() else []
    try:
        scales = [decode(path, OVERSAMPLING * side) for side in sides]
        decoded = scales[0] if scales else decode(path, 2 * THUMBNAIL)
    except Unreadable as cause:
        return Fingerprint(error=str(cause)), b""
    digest, (found, small) = _hash(path, decoded.variant), described(decoded.image)
    if _stamp(name) != stamp:
        return Fingerprint(error=_CHANGED), b""
    for side, scale in zip(sides, scales, strict=True):
        if pixel_cache and isinstance(scale.image, Image.Image):  # A deep image awaits its range.
            pixel_cache.put(digest, own_contrast(scale.image), side)
    (width, height), warning = decoded.size, decoded.warning
    own = Fingerprint(digest, width, height, found.blank, decoded.format, warning)
    return own._replace(low=found.low, high=found.high), small.tobytes()


def _hash(path: Path, variant: str = "") -> str:
    with open_image(path) as stream:
        hashed = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
    hashed.update(variant.encode())
    return hashed.hexdigest()[:32]


def _stamp(path: str) -> bytes:
    try:
        status = os.stat(file_of(path))  # noqa: PTH116  (A Path costs more than the call.)
    except OSError:
        return os.fsencode(path)
    # Copying tools restore a file's mtime, but nothing can restore its ctime.
    times = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    return os.fsencode(f"{status.st_size}:{times}:{os.path.abspath(path)}")  # noqa: PTH100


def _remember(database: sqlite3.Connection, stamp: bytes, found: Fingerprint, small: bytes) -> None:
    database.execute(
        f"REPLACE INTO {_IMAGES} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [stamp, *found[:-1]]
    )
    database.execute("INSERT OR IGNORE INTO thumbnails VALUES (?, ?)", [found.digest, small])


def _with_database(work: Callable[[sqlite3.Connection], Result]) -> Result:
    """Return `work` on the cache's database. If that is damaged, it is started afresh."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    file = cache_folder() / "fingerprints.db"

    def attempt() -> Result:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.executescript(_SCHEMA)
            return work(database)

    try:
        return attempt()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            file.unlink(missing_ok=True)
            return attempt()
        raise OSError(f"the cache {file} cannot be used: {error}") from None
