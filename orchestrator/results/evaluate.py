"""Scoring an exported model on new labelled images, beside the figures of its run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.data.fingerprints import describe_doubts
from adaptation.data.splits import Draws
from adaptation.errors import InputError, counted, some
from adaptation.models.card import Card, Estimate
from adaptation.models.predictor import Predictor
from adaptation.progress import counting
from evaluation.anomaly_scoring import Alarm
from evaluation.assessment import assess, with_interval
from evaluation.scoring import predictions_of
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.inputs.image_sets import Part
from orchestrator.inputs.sources import SourceReader
from orchestrator.results.text import aligned, paragraph
from orchestrator.spec.data import Source

_KEYS = "To give a source keys, write it as in a sweep: '{path: new, class_map: {puppy: dog}}'."
# Under each key of the JSON, the figure's name on the card and its title.
_FIGURES = {
    "accuracy": ("id_accuracy", "accuracy"),
    "balanced_accuracy": ("balanced_accuracy", "balanced accuracy"),
    "rms": ("rms_clean", "RMS calibration error"),
    "rms_scaled": ("rms_scaled", "  after temperature scaling"),
    "flagged": ("flagged", "share flagged"),
    "anomaly_auroc": ("anomaly_auroc", "anomaly AUROC"),
    "anomalies_flagged": ("anomalies_flagged", "share of anomalies flagged"),
}


@dataclass(frozen=True)
class Evaluation:
    """`found` has the figures on that many `images` and `anomalies`, under the card's names."""

    card: Card
    images: int
    anomalies: int
    found: dict[str, Estimate]
    notes: list[str]
    warnings: list[str]

    def _pairs(self) -> dict[str, tuple[Estimate, Estimate | None]]:
        """Here and in the run."""
        names = {key: name for key, (name, _) in _FIGURES.items() if name in self.found}
        return {key: (self.found[name], self.card.estimate(name)) for key, name in names.items()}

    def text(self) -> str:
        rows = [
            (_FIGURES[key][1], *map(with_interval, pair)) for key, pair in self._pairs().items()
        ]
        card, anomalies = self.card, f" and {self.anomalies:,} anomalous" * bool(self.anomalies)
        lines = [
            f"{card.protocol} on {card.backbone_label or card.backbone.architecture}, seed "
            f"{card.seed}, with {self.images:,} labelled{anomalies} images. In brackets are 95% "
            "intervals.",
            *(f"Note: {note}" for note in self.notes),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]
        table = pd.DataFrame(rows, columns=["", "these images", "the run's test images"])
        return "\n".join([aligned(table), "", *map(paragraph, lines)])

    def json(self) -> str:
        here, run = (
            {key: estimate for key, pair in self._pairs().items() if (estimate := pair[side])}
            for side in (0, 1)
        )
        counts = {"images": self.images, "anomalies": self.anomalies}
        remarks = {"notes": self.notes, "warnings": self.warnings}
        return json.dumps(_plain(here) | counts | {"run": _plain(run)} | remarks, indent=2)


def _plain(figures: dict[str, Estimate]) -> dict[str, object]:
    intervals = {
        key: [each.low, each.high] for key, each in figures.items() if each.low is not None
    }
    return {key: each.value for key, each in figures.items()} | {"intervals": intervals}


def evaluate_model(predictor: Predictor, data: Source, anomalies: Sequence[Source]) -> Evaluation:
    card, classes = predictor.card, tuple(predictor.card.classes)
    reader, parts = SourceReader(Path(), Draws(0), classes=classes), []
    for index, source in enumerate([data, *anomalies]):
        with reader.noting(place := "--anomalies" if index else "DATA"):
            if source.dataset in SYNTHETIC:
                raise InputError("only a sweep draws synthetic anomalies. Give real images.")
            listing, dropped = reader.read(place, source, labelled=index == 0)
            own = classes if index == 0 else ()
            parts.append(Part(place, listing, card.stored_size, own, dropped, card.fit))
    if reader.faults:
        raise InputError("\n".join([*reader.faults, _KEYS]))

    labelled, *anomalous = (_predictions(predictor, part) for part in parts)
    found = assess(labelled, anomalous, Alarm.of(card.anomaly_score, card.anomaly_threshold))
    notes = reader.notes + [
        f"{part.name}: class_map drops {counted(part.dropped, 'image')}."
        for part in parts
        if part.dropped
    ]
    warnings = reader.doubts + [text for part in parts for text in _doubts(part)]
    return Evaluation(card, len(labelled), sum(map(len, anomalous)), found, notes, warnings)


def _predictions(predictor: Predictor, part: Part) -> pd.DataFrame:
    card, labels, tables = predictor.card, part.labels, []
    with counting("Scoring", len(labels)) as add:
        for batch in predictor.batches(len(labels)):
            pixels = np.concatenate(list(part.listing[batch].decoded(part.side, part.fit)))
            logits, scores = predictor.outputs(pixels)
            table = predictions_of(labels[batch], logits, card.temperature)
            tables.append(table.assign(**{card.anomaly_score: scores}))
            add(len(pixels))
    return pd.concat(tables, ignore_index=True).assign(unit=part.listing.table.unit.to_numpy())


def _doubts(part: Part) -> list[str]:
    table = part.listing.table
    doubts = describe_doubts(table.image, table.doubt)
    if absent := [f'"{name}"' for name in sorted(set(part.classes) - set(table.label))]:
        doubts.append(
            f"no image is of the class {some(absent)}, so balanced accuracy is over the others."
        )
    return doubts
