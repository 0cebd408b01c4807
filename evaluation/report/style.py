"""The look that all figures share."""

import io
import math
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from evaluation.analysis.candidates import parsed
from evaluation.formatting import joined, visible
from evaluation.metrics.definitions import METRICS

WIDTH = 11
GREY = "#777777"
PLAIN = ("LP", "FT", "LP+FT")  # The paper's. Any other protocol has the colour of its last method.
_COLOURS = {  # Safe for colour blindness.
    "LP": ("#0072B2", "blue"),
    "FT": ("#D55E00", "orange"),
    "LP+FT": ("#009E73", "green"),
    "Last": ("#CC79A7", "pink"),
    "LoRA": ("#E69F00", "yellow"),
    "DFR": ("#56B4E9", "pale blue"),
}
_SETTINGS: Any = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "adaptsweep",
    "text.parse_math": False,  # A name with dollar signs stays a name.
}
_STYLING = threading.RLock()  # matplotlib's settings are global, and threads would leave ours set.


@contextmanager
def styled() -> Iterator[None]:
    with _STYLING, matplotlib.rc_context(_SETTINGS):
        yield


class _Displayable(Figure):
    """A Figure that a notebook can show. A plain one is shown only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        with styled():
            self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def panels(count: int, columns: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes in rows of `columns`, each row `height` inches high."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = _Displayable((min(WIDTH, 2.5 + 4 * columns), rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def colour(protocol: str) -> str:
    known = parsed(protocol)
    found = known and (_COLOURS.get(known.base) or _COLOURS.get(known.methods[-1]))
    return found[0] if found else GREY


def _used(protocols: Iterable[str]) -> dict[str, tuple[str, str]]:
    shades = set(map(colour, protocols))
    return {name: entry for name, entry in _COLOURS.items() if entry[0] in shades}


def colours_in_words(protocols: Iterable[str]) -> str:
    return joined([f"{name} is {word}" for name, (_, word) in _used(protocols).items()]) + "."


def title(metric: str) -> str:
    return METRICS[metric].title + (" ↓" if METRICS[metric].sign < 0 else "")


def base_key(protocols: Iterable[str]) -> list[Line2D]:
    """Return legend entries for the base protocols among these."""
    used = _used(protocols).items()
    return [Line2D([], [], color=c, marker="o", ls="", label=base) for base, (c, _) in used]


def to_svg(figure: Figure) -> bytes:
    # The browser draws the text, so glyphs that matplotlib's own font lacks are no loss.
    with styled(), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return visible(buffer.getvalue().decode()).encode()
