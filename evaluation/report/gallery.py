"""The page of mistakes: which images it shows, and their captions.

Each table here has a row for each image of a set, indexed by the image's position in that set.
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

from adaptation.errors import plural
from evaluation.formatting import format_chance, visible

_OF_A_SET, _OF_A_PAIR, _ALARMS, _SUSPECTS = 48, 8, 16, 64
_SIDE = 128
Pixels = Callable[[int], np.ndarray]  # Gives the image at a position in its set.


class Tile(NamedTuple):
    """One image on the page, as base64 JPEG, with its path and the lines of its caption."""

    jpeg: str
    path: str
    lines: list[str]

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
        template = files(__package__).joinpath("gallery.html").read_text(encoding="utf-8")
        return visible(
            jinja2.Template(template, autoescape=True, trim_blocks=True).render(vars(self))
        )


def _tiles(
    rows: pd.DataFrame, pixels: Pixels, lines: Callable[[pd.Series], list[str]]
) -> list[Tile]:
    def jpeg(index: int) -> str:
        image = Image.fromarray(pixels(index)).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        return base64.b64encode(buffer.getvalue()).decode()

    return [Tile(jpeg(index), rows.path[index], lines(rows.loc[index])) for index in rows.index]


def _summary(count: int, total: int, noun: str, state: str, shown: int, which: str) -> str:
    found = f"{count:,} of {plural(total, noun)} {'is' if count == 1 else 'are'} {state}"
    rest = f" {shown} of the {which} are shown." if shown < count else ""
    return f"{found}{f' ({count / total:.1%})' if count else ''}.{rest}"


def errors(name: str, table: pd.DataFrame, pixels: Pixels) -> SetSection:
    """Return the most confident errors, grouped by label and prediction, the commonest first."""
    wrong = table[table.label != table.prediction].sort_values("confidence", ascending=False)
    pair = ["label", "prediction"]
    counts = wrong.groupby(pair).size()
    shown = wrong.groupby(pair).head(_OF_A_PAIR).head(_OF_A_SET)
    pairs = sorted(shown.groupby(pair, sort=False), key=lambda group: -counts[group[0]])
    groups = [
        Group(
            f"{label} → {prediction} ({counts[label, prediction]:,})",
            _tiles(rows, pixels, lambda row: [f"{format_chance(row.confidence)} sure"]),
        )
        for (label, prediction), rows in pairs
    ]
    summary = _summary(len(wrong), len(table), "image", "wrong", len(shown), "most confident")
    return SetSection(name, summary, groups)


def false_alarms(name: str, table: pd.DataFrame, pixels: Pixels) -> SetSection:
    """Return the normal images that are flagged as anomalies, the highest score first."""
    flagged = table[table.flagged]
    shown = flagged.nlargest(_ALARMS, "score")
    tiles = _tiles(shown, pixels, lambda row: [row.label, f"score {row.score:.3g}"])
    summary = _summary(len(flagged), len(table), "image", "flagged", len(shown), "highest scores")
    return SetSection(name, summary, [Group("", tiles)])


def missed(name: str, table: pd.DataFrame, pixels: Pixels) -> SetSection:
    """Return the anomalies that are not flagged, the lowest score first."""
    passed = table[~table.flagged]
    shown = passed.nsmallest(_ALARMS, "score")
    tiles = _tiles(shown, pixels, lambda row: [f"→ {row.prediction}", f"score {row.score:.3g}"])
    summary = _summary(len(passed), len(table), "image", "missed", len(shown), "lowest scores")
    return SetSection(name, summary, [Group("", tiles)])


def suspects(table: pd.DataFrame, checked: int, total: int, pixels: Pixels) -> SetSection:
    """Return the images in `table`, whose labels are suspect. `checked` of `total` were checked."""

    def lines(row: pd.Series) -> list[str]:
        own, other = format_chance(row.label_probability), format_chance(row.probability)
        return [f"{row.label} {own}", f"→ {row.suggested} {other}"]

    shown = table.head(_SUSPECTS)
    summary = _summary(len(table), checked, "image", "suspect", len(shown), "most suspect")
    if not checked:
        summary = "No class has enough independent images to be checked."
    elif checked < total:
        summary += f" Classes too small to be checked hold {total - checked:,} more."
    return SetSection("train", summary, [Group("", _tiles(shown, pixels, lines))])
