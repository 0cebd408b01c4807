"""Building a table from the rows that the readers of annotation files find."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

Fields = dict[str, Any]  # A row's values, by the names of their columns.


def table_of_rows(rows: Iterable[Fields]) -> pd.DataFrame:
    """Return the rows as a table that is indexed from 1."""
    table = pd.DataFrame(list(rows), dtype=object)
    return table.set_axis(range(1, len(table) + 1))


def distinct_labels(labels: Iterable[object]) -> list[str]:
    """Return an image's labels without repeats, as two boxes of one class give it one label."""
    return sorted({str(label) for label in labels if label is not None})
