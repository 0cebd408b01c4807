"""Content hashes and sizes of files, cached by path, size and modification time."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from adaptation.data.downloads import cache_folder
from adaptation.data.images import in_parallel, short_side
from adaptation.errors import InputError


class Fingerprint(NamedTuple):
    """A file's content hash and, for an image, its short side; or why it cannot be read."""

    digest: str = ""
    side: int = 0
    fault: str = ""


def file_digest(path: Path) -> str:
    return _cached("files", [str(path)], lambda file: Fingerprint(_hash(file)))[0].digest


def fingerprint_images(paths: Sequence[str]) -> list[Fingerprint]:
    return _cached("images", paths, _inspect)


def require_readable(faults: Sequence[str]) -> None:
    if named := sorted(filter(None, faults)):
        lines = "".join(f"\n  {fault}" for fault in named)
        raise InputError(f"{len(named):,} unreadable. Replace or remove each of these:{lines}")


def _hash(path: str) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def _inspect(path: str) -> Fingerprint:
    try:
        return Fingerprint(side=short_side(Path(path)), digest=_hash(path))
    except InputError as error:
        return Fingerprint(fault=str(error))


def _stamp(path: str) -> bytes:
    try:
        status = Path(path).stat()
    except OSError:
        return os.fsencode(path)
    return os.fsencode(f"{status.st_size}:{status.st_mtime_ns}:{Path(path).absolute()}")


def _cached(
    table: str, paths: Sequence[str], measure: Callable[[str], Fingerprint]
) -> list[Fingerprint]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / "fingerprints.db", timeout=60)) as database:
        database.execute(f"CREATE TABLE IF NOT EXISTS {table} (stamp PRIMARY KEY, digest, side)")
        stamps = {path: _stamp(path) for path in paths}
        query = f"SELECT digest, side FROM {table} WHERE stamp = ?"
        known = {
            path: Fingerprint(*row)
            for path, stamp in stamps.items()
            if (row := database.execute(query, [stamp]).fetchone())
        }
        new = [path for path in stamps if path not in known]
        known.update(zip(new, chain.from_iterable(in_parallel(measure, new)), strict=True))
        with database:
            rows = ((stamps[path], *known[path][:2]) for path in new if not known[path].fault)
            database.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?)", rows)
    return [known[path] for path in paths]
