"""The user's own images: class folders, or a table of paths."""

import os
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from adaptation.data.listing import Listing
from adaptation.errors import InputError, some, suggest

TABLES = (".csv", ".parquet")
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r", "license", "readme"}
# Notes and annotations that often lie beside images. Any other file must open as an image.
_COMPANIONS = {*TABLES, ".txt", ".md", ".json", ".xml", ".xmp", ".yaml", ".yml", ".tsv", ".html"}


def list_path(path: Path, split: str | None = None) -> Listing:
    """The images of a folder or a table. `split` picks a subfolder, or rows by that column."""
    if not path.exists():
        hint = suggest(path.name, _subfolders(path.parent)) if _subfolders(path.parent) else ""
        raise InputError(f"{path} does not exist. {hint or 'Correct the path, or data.root.'}")
    if path.is_dir():
        return list_path(path / split) if split else list_folder(path)
    table = read_table(path, ["path", "split"] if split else ["path"])
    return _list_rows(table, path.parent, split, str(path), "line")


def _subfolders(folder: Path) -> list[str]:
    return sorted(child.name for child in folder.glob("[!.]*") if child.is_dir())


def list_folder(folder: Path) -> Listing:
    """Every image below `folder`, labelled by the subfolder directly under it."""
    files = list(_walk(folder, ancestors=()))
    if not files:
        raise InputError(f"{folder} holds no images. Point at a folder of class folders.")
    parts = (file.relative_to(folder).parts for file in files)
    labels = [part[0] if len(part) > 1 else "" for part in parts]
    return Listing.of([str(file) for file in files], labels)


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry)
        if entry.name.startswith(".") or entry.name.lower() in _LITTER:
            continue
        if entry.name != entry.name.encode(errors="replace").decode():
            raise InputError(f"the name of {os.fsencode(path)!r} is not UTF-8. Rename it.")
        if entry.is_dir():
            yield from _walk(path, (*ancestors, real))
        elif path.suffix.lower() not in _COMPANIONS:
            yield path


def read_table(path: Path, required: Collection[str]) -> pd.DataFrame:
    """A CSV or Parquet table as trimmed text, without blank rows, indexed by line number."""
    if path.suffix.lower() not in TABLES:
        raise InputError(f"{path} is not a folder, a .csv table or a .parquet table.")
    try:
        if path.suffix.lower() == ".parquet":
            table = pd.read_parquet(path, dtype_backend="pyarrow").reset_index()
            table.index += 1
        else:
            # pandas would only warn as it dropped the cells of an overlong row.
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                table = pd.read_csv(
                    path,
                    dtype=str,
                    keep_default_na=False,
                    index_col=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                )
            table.index += 2
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{path} cannot be read ({str(error).strip()}). Save it as Parquet, or as "
            "comma-separated UTF-8 with the column names on the first line."
        ) from None
    found = [str(column) for column in table.columns]
    table.columns = [column.strip().lower() for column in found]
    for column in required:
        if list(table.columns).count(column) != 1 or f"{column}.1" in table:
            raise InputError(
                f'{path} needs one column named "{column}", but its columns are {found}. '
                "Put the names on the first line, separated by commas."
            )
    return _as_text(table)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    table = table.astype("string").fillna("").apply(lambda column: column.str.strip())
    return table[(table != "").any(axis=1)].astype(str)


def list_frame(frame: pd.DataFrame, folder: Path, split: str | None = None) -> Listing:
    """The images of a DataFrame with a table's columns. Relative paths start at `folder`."""
    found = [str(column) for column in frame.columns]
    names = [column.strip().lower() for column in found]
    for column in ("path", "label", "group", "split"):
        required = column == "path" or (column == "split" and split)
        if names.count(column) > 1 or (required and column not in names):
            raise InputError(
                f'the DataFrame needs one column named "{column}", but its columns are {found}. '
                "Rename the right one."
            )
    table = frame.set_axis(names, axis="columns").reset_index(drop=True)
    table = _as_text(table.loc[:, table.columns.isin(["path", "label", "group", "split"])])
    return _list_rows(table, folder, split, "the DataFrame", "row")


def _list_rows(
    table: pd.DataFrame, folder: Path, split: str | None, origin: str, row: str
) -> Listing:
    """Messages call the table `origin`, and a number of its index a `row`."""
    if split:
        if split not in set(table.split):
            hint = suggest(split, set(table.split))
            raise InputError(f'{origin} has no split "{split}". {hint}')
        table = table[table.split == split]
    if table.empty:
        raise InputError(f"{origin} has no rows. Add a row for each image.")
    columns = [column for column in ("path", "label", "group") if column in table]
    for column in columns:
        blank = table.index[table[column] == ""]
        if len(blank) and (column == "path" or len(blank) < len(table)):
            raise InputError(
                f"{origin}: {column} is empty on {row} {some(list(map(str, blank)))}. "
                "Fill it in, or remove the row."
            )
    table = table.reindex(columns=["path", "label", "group"], fill_value="")
    images = [str(folder / name.replace("\\", "/")) for name in table.path]
    return Listing.of(images, list(table.label), list(table.group))
