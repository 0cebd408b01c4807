"""The page of mistakes: which images it shows, and in what words.

Its tables have a row for each image of a set, under the image's place in that set.
"""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from adaptation.errors import counted
from evaluation.wording import share

_OF_A_SET, _OF_A_PAIR, _ALARMS, _SUSPECTS = 48, 8, 16, 64
_SIDE = 128
Pixels = Callable[[int], np.ndarray]  # An image by its place.


class Tile(NamedTuple):
    jpeg: str
    path: str
    lines: list[str]

    @property
    def name(self) -> str:
        return self.path.replace("\\", "/").rpartition("/")[2]


class Group(NamedTuple):
    heading: str
    tiles: list[Tile]


class Shelf(NamedTuple):
    """What is shown of one set."""

    heading: str
    summary: str
    groups: list[Group]


@dataclass(frozen=True)
class Gallery:
    """`score` is the name of the anomaly score, which flags an image above `threshold`."""

    sweep: str
    run: str
    score: str
    threshold: float
    errors: Sequence[Shelf]
    false_alarms: Sequence[Shelf]
    missed: Sequence[Shelf]
    suspects: Shelf

    def html(self) -> str:
        template = files(__package__).joinpath("gallery.html").read_text(encoding="utf-8")
        return jinja2.Template(template, autoescape=True, trim_blocks=True).render(vars(self))


def _tiles(
    rows: pd.DataFrame, pixels: Pixels, lines: Callable[[pd.Series], list[str]]
) -> list[Tile]:
    def jpeg(place: int) -> str:
        image = Image.fromarray(pixels(place)).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        return base64.b64encode(buffer.getvalue()).decode()

    return [Tile(jpeg(place), rows.path[place], lines(rows.loc[place])) for place in rows.index]


def _summary(count: int, total: int, noun: str, state: str, shown: int, which: str) -> str:
    found = f"{count:,} of {counted(total, noun)} {'is' if count == 1 else 'are'} {state}"
    rest = f" {shown} of the {which} are shown." if shown < count else ""
    return f"{found}{f' ({count / total:.1%})' if count else ''}.{rest}"


def errors(name: str, table: pd.DataFrame, pixels: Pixels) -> Shelf:
    """The most confident, grouped by `label` and `prediction`, with the commonest pair first."""
    wrong = table[table.label != table.prediction].sort_values("confidence", ascending=False)
    pair = ["label", "prediction"]
    counts = wrong.groupby(pair).size()
    shown = wrong.groupby(pair).head(_OF_A_PAIR).head(_OF_A_SET)
    pairs = sorted(shown.groupby(pair, sort=False), key=lambda group: -counts[group[0]])
    groups = [
        Group(
            f"{label} → {prediction} ({counts[label, prediction]:,})",
            _tiles(rows, pixels, lambda row: [f"{share(row.confidence)} sure"]),
        )
        for (label, prediction), rows in pairs
    ]
    summary = _summary(len(wrong), len(table), "image", "wrong", len(shown), "most confident")
    return Shelf(name, summary, groups)


def false_alarms(name: str, table: pd.DataFrame, pixels: Pixels) -> Shelf:
    """The normal images that are `flagged`, with the highest `score` first."""
    flagged = table[table.flagged]
    shown = flagged.nlargest(_ALARMS, "score")
    tiles = _tiles(shown, pixels, lambda row: [row.label, f"score {row.score:.3g}"])
    summary = _summary(len(flagged), len(table), "image", "flagged", len(shown), "highest scores")
    return Shelf(name, summary, [Group("", tiles)])


def missed(name: str, table: pd.DataFrame, pixels: Pixels) -> Shelf:
    passed = table[~table.flagged]
    shown = passed.nsmallest(_ALARMS, "score")
    tiles = _tiles(shown, pixels, lambda row: [f"→ {row.prediction}", f"score {row.score:.3g}"])
    summary = _summary(len(passed), len(table), "image", "missed", len(shown), "lowest scores")
    return Shelf(name, summary, [Group("", tiles)])


def suspects(table: pd.DataFrame, judged: int, total: int, pixels: Pixels) -> Shelf:
    """`table` has those of the `judged` images whose `suggested` class is not their label."""

    def lines(row: pd.Series) -> list[str]:
        own, other = share(row.label_probability), share(row.probability)
        return [f"{row.label} {own}", f"→ {row.suggested} {other}"]

    shown = table.head(_SUSPECTS)
    summary = _summary(len(table), judged, "image", "in doubt", len(shown), "most doubtful")
    if not judged:
        summary = "No class has enough independent images to be judged."
    elif judged < total:
        summary += f" Classes too small to be judged hold {total - judged:,} more."
    return Shelf("train", summary, [Group("", _tiles(shown, pixels, lines))])
