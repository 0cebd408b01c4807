"""A sweep's backbones: one, or a list, each with its own label, size and settings if wanted."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    create_model,
)

from adaptation.errors import InputError
from adaptation.methods.method import Method
from adaptation.models.backbones import BackboneSource

Side = Annotated[int, Field(ge=8, le=4096)]


class BackboneEntry(BackboneSource):
    """One of a sweep's backbones. `backbones_type` adds a section for each method's settings."""

    label: Annotated[str, Field(pattern=r"\S")] | None = None
    image_size: Side | None = None
    probe_only: bool = False

    @property
    def title(self) -> str:
        return self.label or self.name

    def own_settings(self, method: Method) -> dict[str, Any]:
        return _given(getattr(self, method.section()))

    def with_settings(self, method: Method, changes: Mapping[str, Any]) -> Self:
        own = getattr(self, method.section()).overridden(changes)
        return self.model_copy(update={method.section(): own})


def _given(section: Method) -> dict[str, Any]:
    return section.model_dump(exclude_unset=True)


def _without_nulls(given: list[Any]) -> list[Any]:
    return [entry for entry in given if entry is not None]


def _distinct(entries: tuple[BackboneEntry, ...]) -> tuple[BackboneEntry, ...]:
    titles = [entry.title for entry in entries]
    if twice := next((title for title in titles if titles.count(title) > 1), None):
        raise InputError(f'two backbones are called "{twice}". Give each a label.')
    return entries


def backbones_type(methods: tuple[type[Method], ...]) -> Any:
    """Return the type of the key `backbone`. A null in its list leaves that backbone out."""
    sections: dict[str, Any] = {
        method.section(): (Annotated[method, PlainSerializer(_given)], method())
        for method in methods
    }
    entry: Any = create_model("Entry", __base__=BackboneEntry, **sections)
    checks = Field(min_length=1), BeforeValidator(_without_nulls), AfterValidator(_distinct)
    return Annotated[
        Annotated[entry, Tag("<one>")] | Annotated[tuple[entry, ...], *checks, Tag("<list>")],
        Discriminator(lambda given: "<list>" if isinstance(given, list | tuple) else "<one>"),
    ]
