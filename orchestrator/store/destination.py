"""Where a sweep's output may go."""

import os
import re
import tempfile
from pathlib import Path

from adaptation.errors import InputError
from orchestrator.spec.sweep import Sweep
from orchestrator.store.location import Location


def output_location(sweep: Sweep, out: str | None, remote: bool = False) -> Location:
    """`out`, or runs/NAME, unless that is among the user's images or would soon be deleted."""
    location = Location(out or f"runs/{re.sub(r'[^-_0-9A-Za-z]+', '-', sweep.name)}")
    if location.folder is None:
        return location
    for place, source in sweep.data.sources.items():
        if source.path and location.folder.is_relative_to(sweep.data.locate(source.path).resolve()):
            raise InputError(
                f"{location} is inside {place}, and data folders are never written to. "
                "Choose another output."
            )
    if remote and _temporary(location.folder, chosen=out is not None and Path(out).is_absolute()):
        raise InputError(
            f"{location} is a temporary folder, which the cluster will delete. "
            "Give --out a URI, or an absolute path on storage that every node shares."
        )
    return location


def _temporary(folder: Path, chosen: bool) -> bool:
    """Ray's own folders always count. The system's does unless the user spelt it out."""
    if any(re.fullmatch(r"session_(latest|\d{4}-.*)", part) for part in folder.parts):
        return True
    return not chosen and folder.is_relative_to(os.path.realpath(tempfile.gettempdir()))
