"""Reading what a user gives as a sweep: a sweep file or a mapping, or only the data."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adaptation.errors import prefix_errors
from adaptation.images.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
from adaptation.names import named_as_labels, split_named
from orchestrator.init.first_sweep import detect
from orchestrator.init.layout import Keys
from orchestrator.spec.data import Data, Source
from orchestrator.spec.reader import MAX_BYTES, read_sweep
from orchestrator.spec.sweep import Sweep


def sweep_from(
    given: Path | Mapping[str, Any], overrides: Sequence[str], note: Callable[[str], None]
) -> Sweep:
    """Return the sweep. For a folder or a table, that is the one that `init` would write."""
    if isinstance(given, Path) and _is_data(given):
        found = detect(given)
        for text in found.layout.notes:
            note(text)
        given = {"name": found.name, "data": found.data}
    sweep = read_sweep(given, overrides)
    return sweep.model_copy(update={"data": _with_labels_found(sweep.data, note)})


def _is_data(path: Path) -> bool:
    """Return whether a path is a folder or a table. JSON with `data.train` is a sweep file."""
    if path.suffix.lower() == ".json" and path.is_file() and path.stat().st_size <= MAX_BYTES:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return not json.loads(path.read_bytes())["data"]["train"]
    return path.is_dir() or path.name.lower().endswith(TABLE_SUFFIXES + ARCHIVE_SUFFIXES)


def _with_labels_found(data: Data, note: Callable[[str], None]) -> Data:
    """Return `data` with the sources that `init` finds, if `train` is a folder without classes."""
    folder = data.locate(data.train.path or "")
    if data.train.model_fields_set != {"path"} or not folder.is_dir():
        return data
    names = [child.name for child in folder.glob("[!._]*") if child.is_dir()]
    if len(names) > 1 and not all(map(split_named, names)):
        beside = (file for place in (folder, folder.parent) for file in sorted(place.glob("[!.]*")))
        tables = (file for file in beside if file.name.lower().endswith(TABLE_SUFFIXES))
        if table := next((file for file in tables if named_as_labels(file.stem)), None):
            note(
                f"data.train: the classes are the folders in {folder}. If {table.name} has them, "
                "let `adaptsweep init` read the folder that holds it."
            )
        return data
    with prefix_errors("data.train"):
        found = detect(folder)
    for text in found.layout.notes:
        note(text)

    def source(keys: Keys) -> Source:
        paths = {key: str(found.root / keys[key]) for key in keys.keys() & {"path", "images"}}
        return Source.model_validate(keys | paths)

    sources: dict[str, Any] = {name: source(keys) for name, keys in found.layout.splits.items()}
    sources["ood"] = tuple(map(source, found.layout.ood))
    stated = data.model_fields_set - {"train"}
    return data.model_copy(update={k: v for k, v in sources.items() if k not in stated})
