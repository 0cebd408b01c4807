"""Turning a sweep that is given as a Python mapping into the values that its file would hold."""

import os
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from adaptation.errors import InputError


def from_python(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the sweep's values, and its DataFrames and datasets by key path.

    `given` is unchanged.
    """
    values, in_memory = dict(given), {}

    def source(value: Any, key_path: str, name: str) -> Any:
        keys = dict(value) if isinstance(value, Mapping) else {"path": value}
        held = [key for key in ("path", "dataset") if not _is_scalar(keys.get(key))]
        if not held:
            return value
        in_memory[key_path] = content = keys.pop(held[0])
        if not (hasattr(content, "__len__") and hasattr(content, "__getitem__")):
            raise InputError(
                f"{key_path}: a {type(content).__name__} is no source. Give a path, a DataFrame, "
                "or a map-style dataset: one with a length, whose items are (image, label)."
            )
        if keys.get("path") or keys.get("dataset"):
            raise InputError(f"{key_path}: give either a path or a dataset.")
        return {"name": name} | keys | {"path": f"<{type(content).__name__}>"}

    if isinstance(given.get("data"), Mapping):
        values["data"] = data = dict(given["data"])
        for key in data.keys() & {"train", "test", "validation"}:
            data[key] = source(data[key], f"data.{key}", key)
        for key in data.keys() & {"ood", "anomalies"}:
            if data[key] is not None:
                several = data[key] if isinstance(data[key], list | tuple) else [data[key]]
                data[key] = [
                    source(each, f"data.{key}[{index}]", f"{key}-{index + 1}")
                    for index, each in enumerate(several)
                ]
    return _as_text(values), in_memory


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike | Number | np.generic)


def _as_text(value: Any) -> Any:
    """Turn every scalar but None into text, as reading a file does. The schema gives the types."""
    if isinstance(value, Mapping):
        return {str(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray | pd.Series):
        return [_as_text(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if value is not None and _is_scalar(value) else value
