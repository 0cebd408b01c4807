"""Steps as frozen values, and their keys. Equal work has equal keys, so it runs once.

A key hashes the step's kind, its `version` and every field. Nothing that merely names or places
a thing is a field. Raise a kind's `version` whenever its results change.

Stored sweeps are found by their keys, so a field's name and a settings class's name never change.
A field that is added to a step, a bundle or settings is also listed in that class's `implied`,
with the value that gives the results of before. At that value it is left out of the hash.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

from adaptation.settings import Settings


@dataclass(frozen=True, eq=False)
class Step:
    kind: ClassVar[str]
    version: ClassVar[int] = 1
    implied: ClassVar[Mapping[str, object]] = {}
    on_driver: ClassVar[bool] = False
    backpropagates: ClassVar[bool] = False  # Through the backbone.
    alone: ClassVar[bool] = False  # Whether no other step may run beside it.

    @cached_property
    def key(self) -> str:
        content = json.dumps([self.version, _hashed(self)], default=_identity, sort_keys=True)
        return f"{self.kind}-{hashlib.sha256(content.encode()).hexdigest()[:20]}"

    @property
    def description(self) -> dict[str, Any]:
        """All that the key hashes, as plain JSON in which an input is its key."""
        hashed = json.loads(json.dumps(_hashed(self), default=_identity))
        return {"kind": self.kind, "version": self.version, "fields": hashed}

    @cached_property
    def inputs(self) -> tuple["Step", ...]:
        return tuple({step.key: step for step in _steps_in(_fields(self).values())}.values())

    @property
    def parts(self) -> tuple["Step", ...]:
        """Steps with records of their own that this one's trial does first, unless they are done.

        They need only what it builds on, and each other. Its cost includes theirs.
        """
        return ()

    @property
    def cost(self) -> float:
        """Rough work, in images through the backbone. It orders steps and predicts time."""
        return 0

    @property
    def through(self) -> "Step | None":
        """The weights of the backbone that its images go through, if they do."""
        return None

    @property
    def batch(self) -> int:
        """How many images' activations it holds for training the backbone."""
        return 0

    @property
    def legs(self) -> int:
        """Into how many equal stretches of work its checkpoints can divide it."""
        return 1


@dataclass(frozen=True)
class Bundle:
    """Values that go together in a step's field. They are hashed by position, so none may move."""

    implied: ClassVar[Mapping[str, object]] = {}


def _fields(value: Step | Bundle | Settings) -> dict[str, Any]:
    if isinstance(value, Settings):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _implied(value: object) -> dict[str, object]:
    """Those of its class and of every base."""
    declared = (vars(owner).get("implied", {}) for owner in reversed(type(value).__mro__))
    return {name: old for each in declared for name, old in each.items()}


def _hashed(value: Step | Bundle | Settings) -> dict[str, Any]:
    implied = _implied(value)
    return {
        name: item
        for name, item in _fields(value).items()
        if name not in implied or item != implied[name]
    }


def _identity(value: Step | Bundle | Settings) -> object:
    if isinstance(value, Step):
        return value.key
    if isinstance(value, Settings):
        return [type(value).__name__, _hashed(value)]
    # Added fields go by name, as any of them may be absent.
    added = _implied(value)
    return [{name: item} if name in added else item for name, item in _hashed(value).items()]


def _steps_in(values: Iterable[object]) -> Iterator[Step]:
    for value in values:
        if isinstance(value, Step):
            yield value
        elif isinstance(value, Bundle):
            yield from _steps_in(_fields(value).values())
        elif isinstance(value, tuple):
            yield from _steps_in(value)


def closure(roots: Iterable[Step]) -> dict[str, Step]:
    """The roots and all that they need, by key, each after its inputs."""
    found: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.key not in found:
            for needed in step.inputs:
                visit(needed)
            found[step.key] = step

    for root in roots:
        visit(root)
    return found
