"""The keys of a source that say how its files are read."""

from typing import Annotated

from pydantic import AfterValidator

from adaptation.errors import InputError
from adaptation.settings import Many, Settings, Text
from adaptation.sources.path_pattern import PathPattern


class Columns(Settings):
    """The names of a table's columns. Several for `label` are one-hot, and None is no column."""

    path: Text = "path"
    label: Many[Text] = ("label",)
    group: Text | None = "group"
    subgroup: Text | None = "subgroup"
    split: Text | None = "split"


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise InputError(f'no text encoding "{name}". Give one such as cp1250 or gbk.') from None
    return name


def _valid_pattern(text: str) -> str:
    return PathPattern(text).text


class ReadOptions(Settings):
    """The keys of a source that say how to read its folder or table."""

    split: str | None = None
    columns: Columns = Columns()
    images: Text | None = None
    pattern: Annotated[Text, AfterValidator(_valid_pattern)] | None = None
    exclude: Many[Text] = ()
    keep_masks: bool = False
    encoding: Annotated[Text, AfterValidator(_known_encoding)] | None = None

    @property
    def pattern_fields(self) -> list[str]:
        return PathPattern(self.pattern).fields if self.pattern else []

    @property
    def table_keys(self) -> list[str]:
        """The keys that are set and that apply only to a table."""
        keys = "columns", "images", "encoding"
        return [key for key in keys if dict(self)[key] != ReadOptions.model_fields[key].default]

    @property
    def file_keys(self) -> list[str]:
        """The keys that are set and that apply only to files."""
        return [*self.table_keys, *(key for key in ("pattern", "exclude") if dict(self)[key])]


DEFAULT_OPTIONS = ReadOptions()
