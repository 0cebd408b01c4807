"""The page of mistakes: which images it shows, and their captions.

Each table here has a row for each image of a set, indexed by the image's position in that set.
Of the images that share a `unit`, only the first is shown.
"""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from adaptation.errors import first_few, plural
from adaptation.inference.heat_maps import overlaid
from evaluation.formatting import format_chance
from evaluation.report.templates import rendered

_OF_A_SET, _OF_A_PAIR, _ALARMS, _SUSPECTS = 48, 8, 16, 64
_LARGEST_SIDE = 224
Pixels = Callable[[int], np.ndarray]  # Gives the image at a position in its set.
HeatMaps = Callable[[pd.DataFrame], np.ndarray]  # Gives the map of each of these rows' predictions.


class Tile(NamedTuple):
    """One image on the page, as base64 JPEG, with its path and the lines of its caption.

    `heat` is the same with its heat map, or "".
    """

    jpeg: str
    path: str
    lines: list[str]
    heat: str = ""

    @property
    def name(self) -> str:
        return self.path.replace("\\", "/").rpartition("/")[2]


class Group(NamedTuple):
    heading: str
    tiles: list[Tile]


class SetSection(NamedTuple):
    """The part of the page that shows one set's images."""

    heading: str
    summary: str
    groups: list[Group]


@dataclass(frozen=True)
class Gallery:
    """The whole page. `score` names the anomaly score, which flags an image above `threshold`."""

    sweep: str
    run: str
    score: str
    threshold: float
    errors: Sequence[SetSection]
    false_alarms: Sequence[SetSection]
    missed: Sequence[SetSection]
    suspects: SetSection

    def html(self) -> str:
        return rendered("mistakes.html", **vars(self))


def _one_of_each_group(rows: pd.DataFrame, *alike: str) -> pd.DataFrame:
    """Return the first row of each unit, with the count of its `others` that are `alike`."""
    groups = rows.groupby(["unit", *alike]).path
    return rows.assign(others=groups.transform("size") - 1)[groups.cumcount() == 0]


def _jpeg(image: Image.Image) -> str:
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(
        buffer := io.BytesIO(), "JPEG", quality=90, subsampling=0
    )  # Small pictures get enlarged.
    return base64.b64encode(buffer.getvalue()).decode()


def _tiles(
    rows: pd.DataFrame,
    pixels: Pixels,
    lines: Callable[[pd.Series], list[str]],
    heat_maps: HeatMaps | None = None,
) -> list[Tile]:
    tiles, maps = [], heat_maps(rows) if heat_maps else [None] * len(rows)
    for (index, row), heat in zip(rows.iterrows(), maps, strict=True):
        image = Image.fromarray(pixels(index))
        caption = lines(row) + [f"and {row.others:,} more of its group"] * bool(row.others)
        shaded = "" if heat is None else _jpeg(overlaid(image, heat))
        tiles.append(Tile(_jpeg(image), row.path, caption, shaded))
    return tiles


def _summary(count: int, total: int, noun: str, state: str, shown: int, which: str) -> str:
    found = f"{count:,} of {plural(total, noun)} {'is' if count == 1 else 'are'} {state}"
    rest = f" {shown} of the {which} are shown." if shown < count else ""
    return f"{found}{f' ({count / total:.1%})' if count else ''}.{rest}"


def errors(
    name: str, table: pd.DataFrame, pixels: Pixels, heat_maps: HeatMaps | None
) -> SetSection:
    """Return the most confident errors, grouped by label and prediction, the commonest first."""
    wrong = table[table.label != table.prediction].sort_values("confidence", ascending=False)
    pair = ["label", "prediction"]
    counts = wrong.groupby(pair).size()
    shown = _one_of_each_group(wrong, *pair).groupby(pair).head(_OF_A_PAIR).head(_OF_A_SET)
    pairs = sorted(shown.groupby(pair, sort=False), key=lambda group: -counts[group[0]])
    groups = [
        Group(
            f"{label} → {prediction} ({counts[label, prediction]:,})",
            _tiles(rows, pixels, lambda row: [f"{format_chance(row.confidence)} sure"], heat_maps),
        )
        for (label, prediction), rows in pairs
    ]
    summary = _summary(len(wrong), len(table), "image", "wrong", len(shown), "most confident")
    return SetSection(name, summary, groups)


def false_alarms(name: str, table: pd.DataFrame, pixels: Pixels) -> SetSection:
    """Return the normal images that are flagged as anomalies, the highest score first."""
    flagged = table[table.flagged]
    shown = _one_of_each_group(flagged.sort_values("score", ascending=False)).head(_ALARMS)
    tiles = _tiles(shown, pixels, lambda row: [row.label, f"score {row.score:.3g}"])
    summary = _summary(len(flagged), len(table), "image", "flagged", len(shown), "highest scores")
    return SetSection(name, summary, [Group("", tiles)])


def missed(name: str, table: pd.DataFrame, pixels: Pixels) -> SetSection:
    """Return the anomalies that are not flagged, the lowest score first."""
    passed = table[~table.flagged]
    shown = _one_of_each_group(passed.sort_values("score")).head(_ALARMS)
    tiles = _tiles(shown, pixels, lambda row: [f"→ {row.prediction}", f"score {row.score:.3g}"])
    summary = _summary(len(passed), len(table), "image", "missed", len(shown), "lowest scores")
    return SetSection(name, summary, [Group("", tiles)])


def suspects(
    table: pd.DataFrame, checked: int, unchecked: Sequence[str], pixels: Pixels
) -> SetSection:
    """Return the images in `table`, whose labels are suspect, of all that were `checked`.

    `unchecked` names the classes whose images were not.
    """

    def lines(row: pd.Series) -> list[str]:
        own, other = format_chance(row.label_probability), format_chance(row.probability)
        return [f"{row.label} {own}", f"→ {row.suggested} {other}"]

    shown = _one_of_each_group(table, "label").head(_SUSPECTS)
    summary = _summary(len(table), checked, "image", "suspect", len(shown), "most suspect")
    if unchecked:
        names = first_few([f'"{name}"' for name in unchecked], 10)
        summary = (
            f"{summary if checked else ''} The labels of {names} are not judged: such a class is "
            "too small, or the probe tells it from the others too poorly."
        ).strip()
    return SetSection("train", summary, [Group("", _tiles(shown, pixels, lines))])
