"""Tables and paragraphs as plain text. Names from users' files are never read as markup."""

import textwrap

import pandas as pd
from rich.cells import cell_len

from evaluation.formatting import one_line, visible


def paragraph(text: str) -> str:
    return textwrap.fill(visible(text), 100, break_long_words=False, break_on_hyphens=False)


def aligned(table: pd.DataFrame) -> str:
    """Return the table as aligned text. Lines are never wrapped or cut, however long they are."""
    rows = [
        [one_line(str(cell)) for cell in row] for row in (table.columns, *table.itertuples(False))
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        return "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])])

    header, *body = map(line, rows)
    return "\n".join([header, "─" * cell_len(header), *body])
