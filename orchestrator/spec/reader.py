"""Reading a sweep from YAML or a mapping, applying `--set` overrides, and validating it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from adaptation.errors import InputError, prefix_errors, redact
from adaptation.models.backbones import LOCAL
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.spec.data import Source
from orchestrator.spec.defaults import backbone_entries
from orchestrator.spec.mapping import from_python
from orchestrator.spec.sweep import Sweep

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def read_sweep(given: Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Sweep:
    """Return the validated sweep. Paths start at a file's folder, or else at the working folder."""
    if isinstance(given, Path):
        with prefix_errors(given):
            sweep = _checked({"name": given.stem} | _read_file(given), overrides)
        return _anchored(sweep, given.absolute().parent)
    values, in_memory = from_python(given)
    sweep = _anchored(_checked(values, overrides), Path.cwd())
    sweep.data.in_memory.update(in_memory)
    return sweep


def read_source(argument: str) -> Source:
    """Parse an argument that is a path, or a source such as {path: a.csv, split: test}."""
    inline = argument.startswith("{") and not os.path.lexists(argument)
    with prefix_errors(argument):
        try:
            return Source.model_validate(_parse(argument) if inline else argument)
        except ValidationError as error:
            raise InputError(_explain(error.errors()[0])) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{error.strerror}. Give the path of a sweep file, or of the data."
        ) from None
    if len(content) > MAX_BYTES:
        raise InputError(f"over the limit of {MAX_BYTES:,} bytes. Is it a sweep file?")
    values = _parse(content)
    if not isinstance(values, dict):
        raise InputError("expected keys such as data and backbone. `adaptsweep init` writes them.")
    return values


def _checked(values: dict[str, Any], overrides: Sequence[str]) -> Sweep:
    values = {"backbone": backbone_entries()} | values  # So that an override can change one.
    for override in overrides:
        with prefix_errors(f"--set {redact(override)}"):
            _override(values, override)
    try:
        return Sweep.parse(values)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _parse(content: bytes | str) -> Any:
    """Parse YAML, leaving every scalar but null as text. The schema gives the types.

    YAML's own types would make a class called `no` false, `01` one, and `1e-5` no number.
    """
    budget = iter(range(MAX_VALUES))

    def value(node: yaml.Node) -> Any:
        if next(budget, None) is None:
            raise InputError(f"it expands to over {MAX_VALUES:,} values. Use fewer aliases.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else node.value
        if isinstance(node, yaml.SequenceNode):
            return [value(item) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            line = f"line {key.start_mark.line + 1}"
            if key.tag == _MERGE:
                parents = item.value if isinstance(item, yaml.SequenceNode) else [item]
                if not all(isinstance(parent, yaml.MappingNode) for parent in parents):
                    raise InputError(f"{line}: << must be followed by a mapping.")
                for parent in parents:
                    merged = value(parent) | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{line}: a key must be plain text.")
            elif key.value in own:
                raise InputError(f'{line}: the key "{key.value}" is given twice. Keep one.')
            else:
                own[key.value] = value(item)
        return merged | own

    try:
        root = yaml.compose(content, yaml.SafeLoader)
        return root and value(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{line}not valid YAML ({cause}). Check indents and brackets.") from None
    except yaml.YAMLError as error:
        raise InputError(f"not text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError("it nests too deeply, or an alias contains itself.") from None


def _override(given: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    parts = re.findall(r"[^.\[\]\s]+", key)
    if not (equals and parts):
        raise InputError("write KEY=VALUE, as in ft.epochs=10 or 'grid.seeds=[0, 1]'.")

    def put(within: Any, depth: int) -> Any:
        if depth == len(parts):
            return _parse(text)
        part = parts[depth]
        if isinstance(within, list):
            if not (part.isdecimal() and int(part) < len(within)):
                raise InputError(f'"{part}" is no position in a list of {len(within)}.')
            within[int(part)] = put(within[int(part)], depth + 1)
            return within
        if isinstance(within, str):  # The short form of a backbone or a source.
            within = {"name" if parts[0] == "backbone" else "path": within}
        within = within or {}
        within[part] = put(within.get(part), depth + 1)
        return within

    put(given, 0)


def _explain(error: Mapping[str, Any]) -> str:
    parts = (part for part in error["loc"] if not _added_by_pydantic(part))
    key_path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        cause = "this key is required. Add it."
    elif error["type"] == "too_short":
        cause = "the list is empty. Give at least one value."
    else:
        wanted = "should hold keys" if error["type"] == "model_type" else error["msg"]
        found = "empty" if error["input"] is None else redact(repr(error["input"]))[:80]
        cause = f"{wanted.removeprefix('Input ')}, but is {found}."
    return f"{key_path}: {cause}" if key_path else cause


def _added_by_pydantic(part: int | str) -> bool:
    """Return whether a part of an error's location is pydantic's own, such as a union's branch."""
    return str(part).startswith(("<", "[key]"))


def _anchored(sweep: Sweep, folder: Path) -> Sweep:
    """Return the sweep with `data.root` and local weights as absolute paths."""
    root = os.path.realpath(folder / Path(sweep.data.root).expanduser())
    data = sweep.data.model_copy(update={"root": root})

    def found(path: str | Path) -> Path:
        """Resolve a path of weights, which may start beside the sweep file or at `data.root`."""
        beside = folder / Path(path).expanduser()
        return beside if beside.exists() else data.locate(str(path))

    def anchored(entry: BackboneEntry) -> BackboneEntry:
        changes = {}
        if entry.weights and not entry.download:
            changes["weights"] = str(found(entry.weights))
        if entry.folder:
            changes |= {"name": f"{LOCAL}{found(entry.folder)}", "label": entry.title}
        return entry.model_copy(update=changes)

    entries = list(map(anchored, sweep.backbones))
    return sweep.model_copy(update={"data": data}).with_backbones(entries)
