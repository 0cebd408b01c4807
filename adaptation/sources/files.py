"""Listing the user's own images, from class folders, a table or a DataFrame."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from adaptation.errors import InputError, prefix_errors, suggest
from adaptation.sources.folders import list_folder
from adaptation.sources.image_table import ImageTable
from adaptation.sources.listing import Listing
from adaptation.sources.masks import without_masks
from adaptation.sources.options import DEFAULT_OPTIONS, ReadOptions
from adaptation.tables.column_roles import USUAL_NAMES
from adaptation.tables.reader import as_text, read_tables


def list_path(
    path: Path,
    options: ReadOptions = DEFAULT_OPTIONS,
    root: Path = Path(),
    classes: Collection[str] = (),
) -> Listing:
    """Return the images of a folder, of a table, or of all tables that a glob pattern matches.

    `options.images` is relative to `root`. `classes` are labels that are known to be one class
    each, however much they look like a list of several.
    """
    if path.is_dir():
        if keys := options.table_keys:
            raise InputError(f"{path} is a folder, and {keys[0]} is for tables. Give the table.")
        subfolder = "" if "split" in options.pattern_fields else options.split or ""
        listing = list_folder(existing(path / subfolder), options)
    else:
        names = [options.columns.path, *options.columns.label, *USUAL_NAMES]
        tables = read_tables(shards(path), names, options.encoding)
        listings = [_list_table(table, file, options, root, classes) for file, table in tables]
        listing = Listing(
            pd.concat([each.table for each in listings], ignore_index=True).fillna(""),
            notes=tuple(note for each in listings for note in each.notes),
            warnings=tuple(dict.fromkeys(text for each in listings for text in each.warnings)),
            from_table=listings[0].from_table,
        )
    return listing if options.keep_masks else without_masks(listing)


def files_at(path: Path) -> list[Path]:
    """Return the path if it exists, and else the files that its name matches as a glob pattern."""
    if path.exists():
        return [path]
    return sorted(file for file in path.parent.glob("*") if fnmatchcase(file.name, path.name))


def shards(path: Path) -> list[Path]:
    """Return the files of the table at `path`. Raises InputError if there are none."""
    return files_at(path) or [existing(path)]


def list_frame(
    frame: pd.DataFrame, options: ReadOptions, root: Path, classes: Collection[str] = ()
) -> Listing:
    """Return the images of a DataFrame with a table's columns. Relative paths start at `root`."""
    with prefix_errors("the DataFrame"):
        table = as_text(frame.reset_index(drop=True))
        folder = _existing_image_folder(options, root, root)
        listing = ImageTable(table, folder, None, options).listing(classes)
    return listing if options.keep_masks else without_masks(listing)


def _list_table(
    table: pd.DataFrame, file: Path, options: ReadOptions, root: Path, classes: Collection[str]
) -> Listing:
    with prefix_errors(file):
        folder = _existing_image_folder(options, root, file.parent)
        return ImageTable(table, folder, file, options).listing(classes)


def image_folder(options: ReadOptions, root: Path, beside: Path) -> Path:
    """Return the folder of a table's images. `options.images` may start at either folder."""
    if options.images is None:
        return beside
    under_root, near = (start / Path(options.images).expanduser() for start in (root, beside))
    return near if near.is_dir() and not under_root.is_dir() else under_root


def _existing_image_folder(options: ReadOptions, root: Path, beside: Path) -> Path:
    with prefix_errors("images"):
        return existing(image_folder(options, root, beside)) if options.images else beside


def existing(path: Path) -> Path:
    """Return `path`, or raise InputError with a suggestion if it does not exist."""
    if path.exists():
        return path
    folders = sorted(child.name for child in path.parent.glob("[!.]*") if child.is_dir())
    hint = suggest(path.name, folders) if folders else "Correct the path, or data.root."
    raise InputError(f"{path} does not exist. {hint}")
