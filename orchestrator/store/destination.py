"""Choosing a sweep's output folder, and refusing unsafe ones."""

import hashlib
import os
import re
import tempfile
import unicodedata
from pathlib import Path

from adaptation.errors import InputError
from adaptation.sources.files import image_folder
from orchestrator.spec.sweep import Sweep
from orchestrator.store.location import Location

_LONGEST_NAME = 255  # In bytes, on most file systems.


def output_location(sweep: Sweep, out: str | None, remote: bool = False) -> Location:
    """Return `out` or runs/NAME.

    Raises InputError if it is among the user's images or temporary.
    """
    location = Location(out) if out else _usual_location(sweep.name)
    if location.folder is None:
        return location
    for key_path, source in sweep.data.sources.items():
        folders = [sweep.data.locate(source.path)] if source.path else []
        if source.images:
            images = image_folder(source, Path(sweep.data.root), folders[0].parent)
            folders += [images] if images.is_dir() else []
        if any(location.folder.is_relative_to(folder.resolve()) for folder in folders):
            raise InputError(
                f"{location} is inside {key_path}, and data folders are never written to. "
                "Choose another output."
            )
    if remote and _temporary(location.folder, chosen=out is not None and Path(out).is_absolute()):
        raise InputError(
            f"{location} is a temporary folder, which the cluster will delete. "
            "Give --out a URI, or an absolute path on storage that every node shares."
        )
    return location


def _usual_location(name: str) -> Location:
    """Return runs/NAME, with the name changed as far as a folder's name requires."""
    printable = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", name))
    folder = re.sub(r"[^-_0-9A-Za-z\x80-\U0010ffff]+", "-", printable)
    if not folder.strip("-") or len(folder.encode()) > _LONGEST_NAME:
        folder = f"sweep-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
    return Location(f"runs/{folder}")


def _temporary(folder: Path, chosen: bool) -> bool:
    """Return whether a cluster would delete this folder.

    Ray's session folders always count. The system's temporary folder counts unless the user has
    `chosen` it by an absolute path.
    """
    if any(re.fullmatch(r"session_(latest|\d{4}-.*)", part) for part in folder.parts):
        return True
    return not chosen and folder.is_relative_to(os.path.realpath(tempfile.gettempdir()))
