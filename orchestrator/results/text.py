"""Tables and paragraphs as plain text. Names from users' files are never read as markup."""

import io
import textwrap

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def aligned(table: pd.DataFrame) -> str:
    """The table at its own width, as a cut or wrapped figure is worse than a long line."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for index, column in enumerate(table.columns):
        grid.add_column(str(column), justify="right" if index else "left")
    for row in table.itertuples(index=False):
        grid.add_row(*map(str, row))
    text = io.StringIO()
    console = Console(
        file=text, markup=False, emoji=False, color_system=None, width=10_000, force_jupyter=False
    )
    console.print(grid)
    return text.getvalue().rstrip("\n")
