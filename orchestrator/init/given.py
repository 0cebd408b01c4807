"""Reading what a user gives as a sweep: a sweep file or a mapping, or only the data."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from adaptation.images.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
from orchestrator.init.first_sweep import detect
from orchestrator.spec.reader import read_sweep
from orchestrator.spec.sweep import Sweep


def sweep_from(
    given: Path | Mapping[str, Any], overrides: Sequence[str], note: Callable[[str], None]
) -> Sweep:
    """Return the sweep. For a folder or a table, that is the one that `init` would write."""
    if isinstance(given, Path) and (
        given.is_dir() or given.name.lower().endswith(TABLE_SUFFIXES + ARCHIVE_SUFFIXES)
    ):
        found = detect(given)
        for text in found.layout.notes:
            note(text)
        given = {"name": found.name, "data": found.data}
    return read_sweep(given, overrides)
