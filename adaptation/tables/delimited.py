"""Parsing text tables: CSV in any dialect, and plain lists of a path and a label."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import pandas as pd

from adaptation.errors import InputError
from adaptation.images.formats import IMAGE_SUFFIXES, named_as_image
from adaptation.tables.headers import TOP_ROWS, Row, as_table, find_header, known_names

_SEPARATORS = (",", ";", "\t", "|")
_SPACES = " "
# A path may hold spaces, and so may a label. The image's suffix shows where one ends.
_LISTED = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?:\s+(.*))?", re.I)
_NUMBERS = re.compile(r"[-\d.\s]+")
_FENCE = re.compile(r"```\w*")  # Around a table that was copied from Markdown.
csv.field_size_limit(2**31 - 1)  # An unused column may hold a whole mask.


def parse_delimited(text: str, expected: Collection[str], spaced: bool) -> pd.DataFrame:
    """Parse a table with the separator that fits it best. If `spaced`, that may be spaces."""
    separators = (*_SEPARATORS, _SPACES) if spaced else _SEPARATORS
    separator = max(separators, key=lambda each: _separator_rank(text, each, expected))
    rows = _with_numbers_apart(list(_rows(text, separator)), separator)
    if not rows:
        raise InputError("it is empty. Add a header, and the rows below it.")
    start, headed = find_header(rows, expected)
    if separator == _SPACES and not known_names(rows[start][1], expected):
        return as_table(rows, 0, headed=False)
    return as_table(rows, start, headed)


def _with_numbers_apart(rows: list[Row], separator: str) -> list[Row]:
    """Give a plain list's numbers their own cells, if each line has as many around its image."""
    apart: list[Row] = []
    shapes = set()
    for line, cells in rows:
        if separator != _SPACES or not named_as_image(cells[0]):
            return rows
        number, _, path = cells[0].partition(" ")
        before = [number, path.strip()] if number.isdigit() and path else cells[:1]
        after = cells[1].split() if cells[1:] and _NUMBERS.fullmatch(cells[1]) else cells[1:]
        apart.append((line, before + after))
        shapes.add((len(before), len(after)))
    return apart if len(shapes) == 1 else rows


def _separator_rank(text: str, separator: str, expected: Collection[str]) -> tuple[int, ...]:
    """Return a sort key for how well a separator fits the first rows.

    It counts the expected column names, then the image names, then the rows that fit the header.
    """
    rows: list[Row] = []
    with suppress(InputError):  # It is raised again if this separator is taken.
        rows.extend(islice(_rows(text, separator), TOP_ROWS))
    if not (rows := _with_numbers_apart(rows, separator)):
        return (-1,)
    start, _ = find_header(rows, expected)
    header, body = rows[start][1], [cells for _, cells in rows[start:]]
    images = sum(any(map(named_as_image, cells)) for cells in body if len(cells) > 1)
    alike = sum(len(cells) > 1 and not any(cells[len(header) :]) for cells in body)
    return known_names(header, expected), images, alike, separator != _SPACES, len(header)


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(f"{text}\n\n\n", newline=None)
    if separator == _SPACES:
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith("#"):
                listed = _LISTED.fullmatch(line)
                yield number, list(filter(None, listed.groups())) if listed else line.split()
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number, following, cells = 0, 1, []
    for cells in reader:
        number, following = following, reader.line_num + 1
        trimmed = [cell.strip() for cell in cells]
        if any(trimmed) and not _FENCE.fullmatch("".join(trimmed)):
            yield number, trimmed
    if cells:  # The blank lines at the end went into a cell.
        raise InputError(f"a double quote on line {number} is never closed. Close or remove it.")
