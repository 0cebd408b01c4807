"""The keys of a source that say how its files are read."""

from typing import Annotated

from pydantic import AfterValidator

from adaptation.errors import InputError
from adaptation.settings import Many, Settings, Text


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


class ReadOptions(Settings):
    """The keys of a source that say how to read its folder or table."""

    split: str | None = None
    columns: Columns = Columns()
    images: Text | None = None
    exclude: Many[Text] = ()
    keep_masks: bool = False
    encoding: Annotated[Text, AfterValidator(_known_encoding)] | None = None

    @property
    def table_keys(self) -> list[str]:
        """The keys that are set and that apply only to a table."""
        keys = "columns", "images", "encoding"
        return [key for key in keys if dict(self)[key] != ReadOptions.model_fields[key].default]
