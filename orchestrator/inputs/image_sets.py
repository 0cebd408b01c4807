"""Reading a sweep's sources into named sets of images, with every fault found before training."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.data.listing import Listing
from adaptation.data.splits import Draws
from adaptation.data.spool import Spool
from adaptation.errors import InputError, located
from adaptation.settings import Fit
from adaptation.steps import Images
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.inputs.sources import SourceReader
from orchestrator.spec.data import Data


@dataclass(frozen=True)
class Part:
    """A named set of images, to be stored at `side` px. `dropped` counts those of no class."""

    name: str
    listing: Listing
    side: int
    classes: tuple[str, ...]
    dropped: int = 0
    fit: Fit = "crop"

    @cached_property
    def step(self) -> Images:
        table = self.listing.table
        rows = (table.digest + "\t" + table.label + "\t" + table.unit).str.cat(sep="\n")
        content = hashlib.sha256(rows.encode()).hexdigest()
        return Images(content, len(table), self.side, self.classes, self.fit)

    @property
    def labels(self) -> np.ndarray:
        """Class indices; -1 for anomalies."""
        return pd.Index(self.classes, dtype=str).get_indexer(self.listing.table.label)

    @property
    def lengths(self) -> pd.Series:
        """The side of each image that its square spans."""
        table = self.listing.table
        return table.side if self.fit == "crop" else table[["width", "height"]].max(axis=1)

    def pixels(self) -> Iterator[np.ndarray]:
        return self.listing.decoded(self.side, self.fit)

    def limited(self, limit: int, draws: Draws) -> "Part":
        return replace(self, listing=draws.subset(self.listing, limit))


@dataclass(frozen=True)
class Survey:
    """`notes` say what was left out of each source, and `doubts` what may not be as it is meant."""

    train: Part
    validation: Part
    test: Part
    ood: list[Part]
    anomalies: list[Part]
    notes: list[str]
    doubts: list[str]

    @property
    def parts(self) -> list[tuple[str, Part]]:
        """Every set with its role."""
        splits = [(part.name, part) for part in (self.train, self.validation, self.test)]
        return splits + [("ood", p) for p in self.ood] + [("anomaly", p) for p in self.anomalies]

    def sized(self, image_size: int, stored_size: int | None) -> "Survey":
        """The same images, as they are stored for a network that takes `image_size` px."""
        side = stored_size or max(min(image_size, int(self.train.lengths.median())), 8)
        train, validation, test, *anomalies = (
            replace(part, side=side)
            for part in (self.train, self.validation, self.test, *self.anomalies)
        )
        # A shifted set keeps its own sharpness, up to what the network takes.
        ood = [replace(p, side=min(image_size, int(p.lengths.max()))) for p in self.ood]
        return Survey(train, validation, test, ood, anomalies, self.notes, self.doubts)


def take_survey(
    data: Data, image_size: int, spool: Spool | None = None, old_rules: bool = False
) -> Survey:
    draws = Draws(data.seed, old_rules)
    reader = SourceReader(Path(data.root), draws, spool, data.in_memory)
    sources = {p: source for p, source in data.sources.items() if source.dataset not in SYNTHETIC}
    read: dict[str, tuple[Listing, int]] = {}
    for place, source in sources.items():
        with reader.noting(place):
            read[place] = reader.read(place, source, not place.startswith("data.anomalies"))
    if reader.faults:
        raise InputError("\n".join(reader.faults))

    train = read["data.train"][0]
    total, splits = len(train), {}
    for name in ("test", "validation"):
        if isinstance(share := getattr(data, name), float):
            with located(f"data.{name}"):
                train, held = draws.hold_out(train, round(share * total), name)
            splits[name] = held, 0
        else:
            splits[name] = read[f"data.{name}"]
    splits["train"] = train, read["data.train"][1]

    def part(name: str, listing: Listing, dropped: int, classes: tuple[str, ...]) -> Part:
        return Part(name, listing, image_size, classes, dropped, data.fit)

    parts = [part(name, *splits[name], reader.classes) for name in ("train", "validation", "test")]

    ood, anomalies = [], []
    for place, source in sources.items():
        listing, dropped = read[place]
        if place.startswith("data.ood"):
            ood.append(part(source.title, listing, dropped, reader.classes))
        elif place.startswith("data.anomalies"):
            anomalies.append(part(source.title, listing.relabelled(""), dropped, ()))
    survey = Survey(parts[0], parts[1], parts[2], ood, anomalies, reader.notes, reader.doubts)
    return survey.sized(image_size, data.stored_size)
