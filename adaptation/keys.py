"""Steps, and the keys that identify them. Equal work has equal keys, so it runs once.

A key hashes the step's kind, its `version` and every field. Names and paths are never fields. Raise
a kind's `version` whenever its results change.

Stored results are found by their keys, so the name of a field or of a settings class never changes.
A field that is added later is listed in its class's `omitted_from_key`, with the value that gives
the earlier results. At that value it is left out of the hash. A field that only says where a result
is stored has `compare=False`, and is never hashed.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

from adaptation.settings import Settings

_LEAST_COST_FOR_GPU = 2000  # From this `cost` on, work on stored features is too slow on a CPU.


@dataclass(frozen=True, eq=False)
class Step:
    """A unit of work whose result is stored under its key. Fields that are steps are its inputs."""

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    omitted_from_key: ClassVar[Mapping[str, object]] = {}
    on_driver: ClassVar[bool] = False  # Whether the driver does it, and not a trial.
    backpropagates: ClassVar[bool] = False  # Whether gradients flow through the backbone.
    exclusive: ClassVar[bool] = False  # Whether no other step may run beside it.

    @cached_property
    def key(self) -> str:
        content = json.dumps([self.version, _hashed(self)], default=_identity, sort_keys=True)
        return f"{self.kind}-{hashlib.sha256(content.encode()).hexdigest()[:20]}"

    @property
    def description(self) -> dict[str, Any]:
        """All that the key hashes, as plain JSON in which each input is replaced by its key."""
        hashed = json.loads(json.dumps(_hashed(self), default=_identity))
        return {"kind": self.kind, "version": self.version, "fields": hashed}

    @cached_property
    def inputs(self) -> tuple["Step", ...]:
        """The steps whose files it reads."""
        return distinct(
            each for step in _steps_in(_fields(self).values()) for each in step.stored_in
        )

    @property
    def stored_in(self) -> tuple["Step", ...]:
        """The steps whose files hold its result.

        A step that is not among them is only a view of them, and never runs.
        """
        return (self,)

    @property
    def substeps(self) -> tuple["Step", ...]:
        """Steps with records of their own, which this step's trial runs first unless they are done.

        They may depend only on this step's inputs and on each other. `cost` includes theirs.
        """
        return ()

    @property
    def cost(self) -> float:
        """A rough amount of work, in images through the backbone, for ordering and timing steps."""
        return 0

    @property
    def weights_used(self) -> "Step | None":
        """The weights of the backbone that this step runs images through, if any."""
        return None

    @cached_property
    def uses_gpu(self) -> bool:
        """Whether it should have a GPU, if there is one."""
        return self.weights_used is not None or self.cost >= _LEAST_COST_FOR_GPU

    @property
    def training_batch_size(self) -> int:
        """The batch size with which it trains the backbone, or 0, for estimating its memory."""
        return 0

    @property
    def checkpoint_intervals(self) -> int:
        """The number of equal intervals into which checkpoints can divide its work."""
        return 1


@dataclass(frozen=True)
class FieldGroup:
    """Values that go together in one field of a step. They are hashed by position, not by name."""

    omitted_from_key: ClassVar[Mapping[str, object]] = {}


def _fields(value: Step | FieldGroup | Settings) -> dict[str, Any]:
    if isinstance(value, Settings):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}


def _omitted(value: object) -> dict[str, object]:
    """Return the `omitted_from_key` of the value's class, merged with those of its base classes."""
    declared = (vars(owner).get("omitted_from_key", {}) for owner in reversed(type(value).__mro__))
    return {name: old for each in declared for name, old in each.items()}


def _hashed(value: Step | FieldGroup | Settings) -> dict[str, Any]:
    omitted = _omitted(value)
    return {
        name: item
        for name, item in _fields(value).items()
        if name not in omitted or item != omitted[name]
    }


def _identity(value: Step | FieldGroup | Settings) -> object:
    if isinstance(value, Step):
        return value.key
    if isinstance(value, Settings):
        return [type(value).__name__, _hashed(value)]
    # Fields that were added later are hashed by name, as any of them may be omitted.
    added = _omitted(value)
    return [{name: item} if name in added else item for name, item in _hashed(value).items()]


def _steps_in(values: Iterable[object]) -> Iterator[Step]:
    for value in values:
        if isinstance(value, Step):
            yield value
        elif isinstance(value, FieldGroup):
            yield from _steps_in(_fields(value).values())
        elif isinstance(value, tuple):
            yield from _steps_in(value)


def distinct(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Return the steps in their order, without those whose key is a repeat."""
    return tuple({step.key: step for step in steps}.values())


def upstream_of(roots: Iterable[Step]) -> dict[str, Step]:
    """Return the roots and every step that they depend on, by key, each after its inputs."""
    found: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.key not in found:
            for needed in step.inputs:
                visit(needed)
            found[step.key] = step

    for root in roots:
        visit(root)
    return found
