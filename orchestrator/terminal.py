"""Writing to the terminal. Names from users' files are printed as text, never as markup."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def warn(message: str) -> None:
    err.print(f"Warning: {message}", style="yellow")


def print_table(table: pd.DataFrame) -> None:
    """Print at the table's own width, as a cut or wrapped figure is worse than a long line."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for index, column in enumerate(table.columns):
        grid.add_column(str(column), justify="right" if index else "left")
    for row in table.itertuples(index=False):
        grid.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(grid)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
