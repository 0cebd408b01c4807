"""What is known of each file's content, cached by its path, size and modification time."""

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

from adaptation.data.decoding import BROKEN, decode
from adaptation.data.downloads import cache_folder
from adaptation.data.formats import Unreadable
from adaptation.data.images import OVERSAMPLING, THUMBNAIL, fitted, in_parallel, thumbnail
from adaptation.data.spool import Spool
from adaptation.errors import InputError, counted, some
from adaptation.progress import counting

_SCHEMA = """
CREATE TABLE IF NOT EXISTS files (stamp PRIMARY KEY, digest, side);
CREATE TABLE IF NOT EXISTS pictures
    (stamp PRIMARY KEY, digest, width, height, blank, format, doubt);
CREATE TABLE IF NOT EXISTS thumbnails (digest PRIMARY KEY, pixels);
"""
_ROWS_A_COMMIT = 1000
_CHANGED = "changed while it was being read. Run again once nothing writes to the images"


class Fingerprint(NamedTuple):
    """An image's content hash and what a check needs to know of it, or why it cannot be read."""

    digest: str = ""
    width: int = 0
    height: int = 0
    blank: bool = False
    format: str = ""
    doubt: str = ""
    fault: str = ""


def file_digest(path: Path) -> str:
    with _database() as database:
        stamp = _stamp(str(path))
        if row := database.execute("SELECT digest FROM files WHERE stamp = ?", [stamp]).fetchone():
            return row[0]
        digest = _hash(path)
        with database:
            database.execute("REPLACE INTO files VALUES (?, ?, 0)", [stamp, digest])
        return digest


def fingerprint_images(paths: Sequence[str], spool: Spool | None = None) -> list[Fingerprint]:
    """An image that is not in the cache is decoded to its end, and offered to the `spool`."""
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
            for chunk in in_parallel(partial(_inspect, spool), [path for path, _ in batch]):
                inspected += chunk
                add(len(chunk))
            with database:
                for (path, stamp), (found, small) in zip(batch, inspected, strict=True):
                    known[path] = found
                    if not found.fault:
                        _remember(database, stamp, found, small)
    return [known[path] for path in paths]


def read_unchanged(name: str, digest: str, at_least: int) -> Image.Image:
    """The image that was fingerprinted as `digest`, and never what has taken its place since."""
    try:
        decoded = decode(Path(name), at_least)
    except Unreadable:
        decoded = None
    if decoded and _hash(Path(name), decoded.rule) == digest:
        return decoded.image
    with _database() as database, database:  # Its size and time may be as they were.
        database.execute("DELETE FROM pictures WHERE stamp = ?", [_stamp(name)])
    raise InputError(
        f"{name} changed or went missing after it was checked. "
        "Run again once nothing writes to the images."
    )


def cached_thumbnails(digests: Iterable[str]) -> np.ndarray:
    """Those of files that have been fingerprinted, as (n, side, side)."""
    query = "SELECT pixels FROM thumbnails WHERE digest = ?"
    with _database() as database:
        content = b"".join(database.execute(query, [each]).fetchone()[0] for each in digests)
    return np.frombuffer(content, np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL)


def is_blank(image: Image.Image) -> bool:
    """Whether it is all of one colour, but for the ripple of compression."""
    return max(high - low for low, high in np.array(image.getextrema())) <= 2


def require_readable(paths: Iterable[str], faults: Iterable[str]) -> None:
    if lines := describe_faults(paths, faults):
        raise InputError("\n".join(lines))


def describe_faults(paths: Iterable[str], faults: Iterable[str]) -> list[str]:
    """One message for each cause. Broken files are mended one by one, so more are named."""
    lines = []
    for cause, files in _by_cause(paths, faults).items():
        names = some(files, 100 if cause == BROKEN else 3)
        lines.append(f"{counted(len(files), 'file')} cannot be read: {cause}.\n  {names}")
    return lines


def describe_doubts(paths: Iterable[str], doubts: Iterable[str]) -> list[str]:
    return [
        f"In {counted(len(files), 'image')}, such as {files[0]}, {doubt}."
        for doubt, files in _by_cause(paths, doubts).items()
    ]


def _by_cause(paths: Iterable[str], causes: Iterable[str]) -> dict[str, list[str]]:
    """The paths that have a cause, in order."""
    grouped = defaultdict(list)
    for cause, path in sorted({pair for pair in zip(causes, paths, strict=True) if pair[0]}):
        grouped[cause].append(path)
    return grouped


def _inspect(spool: Spool | None, name: str) -> tuple[Fingerprint, bytes]:
    path, stamp = Path(name), _stamp(name)
    sides = spool.sides_for(path.stat().st_size) if spool and path.is_file() else []
    try:
        scales = [decode(path, OVERSAMPLING * side) for side in sides]
        decoded = scales[0] if scales else decode(path, 2 * THUMBNAIL)
    except Unreadable as cause:
        return Fingerprint(fault=str(cause)), b""
    digest, small = _hash(path, decoded.rule), thumbnail(decoded.image)
    if _stamp(name) != stamp:
        return Fingerprint(fault=_CHANGED), b""
    if spool:
        for side, scale in zip(sides, scales, strict=True):
            spool.put(digest, fitted(scale.image, side, spool.fit))
    blank = bool(np.ptp(small) <= 2 and is_blank(decoded.image))
    return Fingerprint(digest, *decoded.size, blank, decoded.format, decoded.doubt), small.tobytes()


def _hash(path: Path, rule: str = "") -> str:
    with path.open("rb") as stream:
        hashed = hashlib.file_digest(stream, "sha256")
    hashed.update(rule.encode())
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
