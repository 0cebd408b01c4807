"""The layout that `init` detects in a data folder, and writing its sources as YAML."""

import glob
import json
from dataclasses import dataclass, field
from typing import Any

Keys = dict[str, Any]  # A source, as the sweep file has it. Its paths start at the folder.


@dataclass
class DetectedLayout:
    """The sources that were found: `splits` has train, and may have validation and test.

    `notes` tell the user of each guess, and of how to choose otherwise.
    """

    splits: dict[str, Keys] = field(default_factory=dict)
    ood: list[Keys] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def as_yaml(value: object) -> str:
    """Return a value as one line of YAML. Text is always quoted, so that it stays text."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if list(value) == ["path"]:
        return as_yaml(value["path"])
    return _mapping(value)


def _mapping(keys: Keys, quoted: bool = False) -> str:
    pairs = [
        f"{as_yaml(key) if quoted else key}: "
        + (_mapping(item, key == "class_map") if isinstance(item, dict) else as_yaml(item))
        for key, item in keys.items()
    ]
    return f"{{{', '.join(pairs)}}}"


def only_at_top(name: str) -> str:
    """Return a pattern for `exclude` that matches this name at the top level only."""
    return f"/{glob.escape(name)}"
