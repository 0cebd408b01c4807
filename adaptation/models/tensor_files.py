"""Reading the tensors of a checkpoint file, without running any of its code."""

import argparse
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from adaptation.errors import InputError

_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
_MODULE_PARTS = ("_modules", "_parameters", "_buffers")  # A state dict's keys leave these out.


class NoWeights(InputError):
    """Raised for a file that holds no readable tensors at all."""


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return every tensor of a checkpoint file, under its dotted path."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(_flatten(_load(path), "", set()))
    except Exception as error:
        raise NoWeights(
            f"{path} cannot be read safely as weights ({type(error).__name__}): it is damaged, or "
            "no file of torch.save. Save the state dict alone, or as safetensors."
        ) from None


def _load(path: Path) -> object:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # Only a pickle gets this far. TorchScript, which torch would run, has raised another error.
        inert = SimpleNamespace(
            __name__="inert", Unpickler=_Unpickler, load=lambda file, **_: _Unpickler(file).load()
        )
        with warnings.catch_warnings(action="ignore"):  # That the stand-ins have no source code.
            return torch.load(path, map_location="cpu", pickle_module=inert, weights_only=False)


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports nothing. All but tensors and ordered dicts become stand-ins."""

    def find_class(self, module: str, name: str) -> Any:
        # Each is a new object, as a pickle can set the attributes of what it is given. None has
        # source code, for which torch's old format could be made to write a patch file.
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            return partial(getattr(torch._utils, name))
        if (module, name) == ("collections", "OrderedDict"):
            return partial(OrderedDict)
        return type("StandIn", (_StandIn,), {})


class _StandIn(dict[Any, Any]):
    """Takes the place of any object or call, and keeps its items and attributes as items."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def __call__(self, *arguments: object) -> "_StandIn":
        return _StandIn()

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.update(state)

    def extend(self, items: object) -> None:
        pass


def _flatten(value: object, path: str, within: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Yield each nested tensor with its path.

    `within` has the enclosing mappings, to stop cycles.
    """
    if isinstance(value, Tensor):
        yield path[:-1], value.detach()
    elif isinstance(value, Mapping) and id(value) not in within:
        for key, item in value.items():
            inner = path if key in _MODULE_PARTS else f"{path}{key}."
            yield from _flatten(item, inner, within | {id(value)})
