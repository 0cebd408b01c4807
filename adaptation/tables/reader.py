"""Reading a table file of any format as trimmed text, indexed by line number."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa

from adaptation.errors import InputError, first_few, prefix_errors
from adaptation.images.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
from adaptation.tables.delimited import parse_delimited
from adaptation.tables.headers import Row, as_table, column_key, find_header, known_names
from adaptation.tables.parquet import read_parquet

MAX_NESTING = 100
MAX_BYTES = 2_000_000_000  # Of text, or of a workbook once it is unzipped.
MAX_CELLS = 20_000_000
_TOO_MANY_CELLS = f"a sheet spans over the limit of {MAX_CELLS:,} cells. Save its table as CSV."
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


def read_table(path: Path, expected: Collection[str], encoding: str | None = None) -> pd.DataFrame:
    """Return a table file's cells as text.

    The `expected` column names help to tell the header from a title, and need not be present.
    """
    suffix, expected = path.suffix.lower(), set(map(column_key, expected))
    with prefix_errors(path):
        if path.name.lower().endswith(ARCHIVE_SUFFIXES):
            raise InputError("it is an archive. Unpack it, and give the folder.")
        if suffix not in TABLE_SUFFIXES:
            raise InputError(f"it is no folder, nor a table in one of {', '.join(TABLE_SUFFIXES)}.")
        if path.exists() and not path.is_file():
            raise InputError("it is no regular file.")
        try:
            if suffix == ".parquet":
                return as_text(read_parquet(path))
            if suffix == ".xlsx":
                return _read_workbook(path, expected)
            if suffix in (".jsonl", ".ndjson"):
                return as_text(_parse_json_lines(_read_text(path, encoding)))
            return parse_delimited(_read_text(path, encoding), expected, spaced=suffix == ".txt")
        except (OSError, KeyError, UnicodeError, pa.ArrowException, zipfile.BadZipFile) as error:
            raise InputError(
                f"it cannot be read ({getattr(error, 'strerror', None) or error})."
            ) from None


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


def _require_within_limit(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes. Save it as Parquet.")


def _read_text(path: Path, encoding: str | None) -> str:
    _require_within_limit(path.stat().st_size)
    if encoding:
        return path.read_text(encoding).removeprefix("\ufeff")
    # A tiny sample makes it take the first encoding that decodes. Its heuristics can mistake UTF-8.
    match = charset_normalizer.from_path(
        path, steps=1, chunk_size=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if match is None:
        raise InputError(
            "it is not UTF-8, UTF-16 or cp1252. Save it as UTF-8, or give its encoding."
        )
    return str(match)


def _parse_json_lines(text: str) -> pd.DataFrame:
    records = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if _nests_too_deeply(line):
            raise InputError(f"line {number} nests past the limit of {MAX_NESTING} levels.")
        try:
            records[number] = json.loads(line.strip() or "{}")
        except ValueError as error:
            raise InputError(
                f"line {number} is not JSON ({error.args[0].split(':')[0]})."
            ) from None
        if not isinstance(records[number], dict):
            raise InputError(f"line {number} is no JSON object. Give one object on each line.")
    return pd.DataFrame(list(records.values()), list(records), dtype=object)


def _nests_too_deeply(line: str) -> bool:
    if line.count("[") + line.count("{") <= MAX_NESTING:
        return False
    brackets = re.findall(r"[][{}]", _JSON_STRING.sub("", line))
    return any(
        depth > MAX_NESTING for depth in accumulate(1 if b in "[{" else -1 for b in brackets)
    )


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
        _require_within_limit(sum(member.file_size for member in archive.infolist()))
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
