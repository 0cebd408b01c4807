"""Reading a table file of any format as trimmed text, indexed by line number."""

import json
import tarfile
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from adaptation.errors import InputError, first_few, prefix_errors
from adaptation.images.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
from adaptation.tables.cvat import read_cvat
from adaptation.tables.delimited import parse_delimited
from adaptation.tables.headers import Row, as_table, column_key, find_header, known_names
from adaptation.tables.json_tables import parse_json, parse_json_lines
from adaptation.tables.lists import (
    are_class_lists,
    lists_joined_to,
    read_class_lists,
    read_joined_lists,
)
from adaptation.tables.parquet import read_parquet
from adaptation.tables.text import read_text, require_within_limit
from adaptation.tables.webdataset import read_webdataset

MAX_CELLS = 20_000_000
_TOO_MANY_CELLS = f"a sheet spans over the limit of {MAX_CELLS:,} cells. Save its table as CSV."
_READ_ERRORS = (
    *(OSError, KeyError, UnicodeError),
    *(pa.ArrowException, zipfile.BadZipFile, tarfile.TarError),
)


def read_tables(
    files: Sequence[Path], expected: Collection[str], encoding: str | None = None
) -> Iterator[tuple[Path, pd.DataFrame]]:
    """Yield each file with its table. Lists for one class each, as Pascal VOC's, give one table."""
    if are_class_lists(files, encoding):
        with prefix_errors(files[0].parent):
            table = as_text(read_class_lists(files, encoding))
        yield files[0], table
    else:
        yield from ((file, read_table(file, expected, encoding)) for file in files)


def read_table(path: Path, expected: Collection[str], encoding: str | None = None) -> pd.DataFrame:
    """Return a table file's cells as text.

    The `expected` column names help to tell the header from a title, and need not be present.
    """
    # A number may name a column of a table without a header, whose rows hold numbers too.
    expected = {column_key(name) for name in expected if not name.isdigit()}
    with prefix_errors(path):
        if path.suffix.lower() not in TABLE_SUFFIXES:
            if path.name.lower().endswith(ARCHIVE_SUFFIXES):
                raise InputError("it is an archive. Unpack it, and give the folder.")
            raise InputError(f"it is no folder, nor a table in one of {', '.join(TABLE_SUFFIXES)}.")
        if path.exists() and not path.is_file():
            raise InputError("it is no regular file.")
        try:
            return _read(path, expected, encoding)
        except _READ_ERRORS as error:
            advice = " If it is compressed, unpack it." * isinstance(error, tarfile.TarError)
            raise InputError(
                f"it cannot be read ({getattr(error, 'strerror', None) or error}).{advice}"
            ) from None


def _read(path: Path, expected: Collection[str], encoding: str | None) -> pd.DataFrame:
    match path.suffix.lower():
        case ".parquet":
            return as_text(read_parquet(path))
        case ".xlsx":
            return _read_workbook(path, expected)
        case ".tar":
            return as_text(read_webdataset(path))
        case ".xml":
            require_within_limit(path.stat().st_size)
            return as_text(read_cvat(path))
        case ".json":
            return as_text(parse_json(read_text(path, encoding)))
        case ".jsonl" | ".ndjson":
            return as_text(parse_json_lines(read_text(path, encoding)))
        case ".txt" if others := lists_joined_to(path, encoding):
            return as_text(read_joined_lists(path, others, encoding))
    return parse_delimited(read_text(path, encoding), expected, path.suffix.lower() == ".txt")


def word_for_row(path: Path | None) -> str:
    """Return what the index of a file's table counts: "line" or "row"."""
    by_row = path is None or path.suffix.lower() in (".parquet", ".tar", ".xml", ".json")
    return "row" if by_row else "line"


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """Return the table's own spelling of a column's name, if it has that column."""
    found = [column for column in table if column_key(column) == column_key(name)]
    if len(found) > 1:
        raise InputError(f'it has two columns for "{name}". Keep one.')
    return found[0] if found else None


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with every cell as trimmed text, and without blank rows."""
    columns = {index: _column_text(cells) for index, (_, cells) in enumerate(table.items())}
    names = [str(name).strip() for name in table]
    text = pd.DataFrame(columns, table.index).set_axis(names, axis="columns")
    return text[(text != "").any(axis=1)]


def _column_text(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "OSV" and not isinstance(cells.dtype, pd.StringDtype):
        cells = pd.Series(map(_cell_text, cells), cells.index, dtype=object)
    return cells.astype("string").fillna("").str.strip().astype(str)


def _cell_text(cell: object) -> str | None:
    """Return a cell as text. A list of one gives its item, and a large object only its type."""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace") if len(cell) < 1000 else "<bytes>"
    if isinstance(cell, list | tuple | set) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        items = [str(item) for item in list(cell)[:10]]
        return json.dumps(items, ensure_ascii=False) if len(items) > 1 else "".join(items)
    if isinstance(cell, dict | np.ndarray):
        return f"<{type(cell).__name__}>"
    return None if pd.isna(cell) is True else str(cell)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    """Yield the rows that have text, each up to its last filled cell."""
    sheet.reset_dimensions()  # One formatted cell, far from the table, would widen every row.
    cells = 0
    for line, row in enumerate(sheet.values, 1):
        if (cells := cells + max(len(row), 1)) > MAX_CELLS:
            raise InputError(_TOO_MANY_CELLS)
        filled = [index for index, cell in enumerate(row) if cell is not None]
        texts = [(_cell_text(cell) or "").strip() for cell in row[: max(filled, default=-1) + 1]]
        if any(texts):
            yield line, texts


def _read_workbook(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Return the table on the sheet whose header has the most of the expected names."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        require_within_limit(sum(member.file_size for member in archive.infolist()))
    # Its warnings are about styles and other things that are not read.
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets = {s.title: rows for s in book.worksheets if (rows := list(_sheet_rows(s)))}
    if not sheets:
        raise InputError("it is empty. Add a header, and the rows below it.")
    ranks = {
        title: known_names(rows[find_header(rows, expected)[0]][1], expected)
        for title, rows in sheets.items()
    }
    best = [title for title in sheets if ranks[title] == max(ranks.values())]
    if len(best) > 1:
        raise InputError(
            f"any of its sheets {first_few(best)} may be meant. Save each as its own file."
        )
    rows = sheets[best[0]]
    width = max(len(cells) for _, cells in rows)
    if width * len(rows) > MAX_CELLS:
        raise InputError(_TOO_MANY_CELLS)
    start, headed = find_header(rows, expected)
    rows[start][1].extend([""] * (width - len(rows[start][1])))  # A column may have no name.
    return as_table(rows, start, headed)
