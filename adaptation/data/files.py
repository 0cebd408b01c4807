"""The user's own images: class folders, a table, or a DataFrame."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from adaptation.data.column_roles import USUAL_NAMES
from adaptation.data.folders import list_folder
from adaptation.data.listing import Listing
from adaptation.data.reading import Reading
from adaptation.data.rows import Rows
from adaptation.data.tables import as_text, read_table
from adaptation.errors import InputError, located, suggest

_PLAIN = Reading()


def list_path(
    path: Path, reading: Reading = _PLAIN, root: Path = Path(), classes: Collection[str] = ()
) -> Listing:
    """The images of a folder, a table, or the tables that a pattern in the file name matches.

    `reading.images` starts at `root`. `classes` are names that are known to be single classes.
    """
    if path.is_dir():
        if keys := reading.table_keys:
            raise InputError(f"{path} is a folder, and {keys[0]} is for tables. Give the table.")
        return list_folder(existing(path / (reading.split or "")), reading.exclude)
    listings = [_list_table(file, reading, root, classes) for file in shards(path)]
    return Listing(
        pd.concat([each.table for each in listings], ignore_index=True).fillna(""),
        notes=tuple(note for each in listings for note in each.notes),
        doubts=tuple(dict.fromkeys(doubt for each in listings for doubt in each.doubts)),
    )


def shards(path: Path) -> list[Path]:
    """The file, or else those that its name matches as a pattern."""
    beside = sorted(path.parent.glob("*")) if not path.exists() else []
    return [file for file in beside if fnmatchcase(file.name, path.name)] or [existing(path)]


def list_frame(
    frame: pd.DataFrame, reading: Reading, root: Path, classes: Collection[str] = ()
) -> Listing:
    """The images of a DataFrame with a table's columns. Relative paths start at `root`."""
    with located("the DataFrame"):
        table = as_text(frame.reset_index(drop=True))
        return Rows(table, _image_folder(reading, root, root), None, reading).listing(classes)


def _list_table(file: Path, reading: Reading, root: Path, classes: Collection[str]) -> Listing:
    names = [reading.columns.path, *reading.columns.label, *USUAL_NAMES]
    table = read_table(file, names, reading.encoding)
    with located(file):
        folder = _image_folder(reading, root, file.parent)
        return Rows(table, folder, file, reading).listing(classes)


def _image_folder(reading: Reading, root: Path, beside: Path) -> Path:
    """`images` may lie under the root or beside the table."""
    if reading.images is None:
        return beside
    under_root, near = (start / Path(reading.images).expanduser() for start in (root, beside))
    with located("images"):
        return existing(near if near.is_dir() and not under_root.is_dir() else under_root)


def existing(path: Path) -> Path:
    if path.exists():
        return path
    folders = sorted(child.name for child in path.parent.glob("[!.]*") if child.is_dir())
    hint = suggest(path.name, folders) if folders else "Correct the path, or data.root."
    raise InputError(f"{path} does not exist. {hint}")
