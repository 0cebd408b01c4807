"""Evaluating an exported model on new labelled images, beside the metrics of its run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.inference.exported import SEEN_IMAGES
from adaptation.inference.metadata import Estimate, ModelMetadata
from adaptation.inference.predictor import Predictor
from adaptation.progress import counting
from adaptation.sources.groups import grouped
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from evaluation.analysis.estimates import estimate_metrics, with_interval
from evaluation.metrics.anomaly_scoring import AnomalyDetector
from evaluation.metrics.scoring import predictions_of
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.inputs.data_warnings import reading_warnings
from orchestrator.inputs.sources import SourceReader
from orchestrator.inputs.splits import Split
from orchestrator.results.text import aligned, paragraph
from orchestrator.spec.data import Source

_KEYS = "To give a source keys, write it as in a sweep: '{path: new, class_map: {puppy: dog}}'."
# For each JSON key, the metric's name in the model's metadata, and its title.
_METRICS = {
    "accuracy": ("id_accuracy", "accuracy"),
    "balanced_accuracy": ("balanced_accuracy", "balanced accuracy"),
    "rms": ("rms_clean", "RMS calibration error"),
    "rms_scaled": ("rms_scaled", "  after temperature scaling"),
    "flagged": ("flagged", "fraction flagged"),
    "anomaly_auroc": ("anomaly_auroc", "anomaly AUROC"),
    "anomalies_flagged": ("anomalies_flagged", "fraction of anomalies flagged"),
}


@dataclass(frozen=True)
class Evaluation:
    """A model's metrics on new images. `found` has them under the names that its metadata uses."""

    metadata: ModelMetadata
    images: int
    anomalies: int
    found: dict[str, Estimate]
    notes: list[str]
    warnings: list[str]

    def _pairs(self) -> dict[str, tuple[Estimate, Estimate | None]]:
        """Return each metric on the new images and on the run's held-out ones, by its JSON key."""
        in_run = {name: Estimate(value) for name, value in self.metadata.metrics.items()}
        in_run |= self.metadata.estimates
        names = {key: name for key, (name, _) in _METRICS.items() if name in self.found}
        return {key: (self.found[name], in_run.get(name)) for key, name in names.items()}

    def text(self) -> str:
        rows = [(_METRICS[k][1], *map(with_interval, pair)) for k, pair in self._pairs().items()]
        metadata = self.metadata
        anomalies = f" and {self.anomalies:,} anomalous" * bool(self.anomalies)
        lines = [
            f"{metadata.protocol} on {metadata.backbone_label or metadata.backbone.architecture}, "
            f"seed {metadata.seed}, with {self.images:,} labelled{anomalies} images. In brackets "
            "are 95% intervals.",
            *(f"Note: {note}" for note in self.notes),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]
        table = pd.DataFrame(rows, columns=["", "these images", "the run's held-out images"])
        return "\n".join([aligned(table), "", *map(paragraph, lines)])

    def json(self) -> str:
        here, run = (
            {key: estimate for key, pair in self._pairs().items() if (estimate := pair[side])}
            for side in (0, 1)
        )
        counts = {"images": self.images, "anomalies": self.anomalies}
        remarks = {"notes": self.notes, "warnings": self.warnings}
        return json.dumps(_plain(here) | counts | {"run": _plain(run)} | remarks, indent=2)


def _plain(estimates: dict[str, Estimate]) -> dict[str, object]:
    intervals = {key: [e.low, e.high] for key, e in estimates.items() if e.low is not None}
    return {key: each.value for key, each in estimates.items()} | {"intervals": intervals}


def evaluate_model(
    predictor: Predictor, folder: Path, data: Source, anomalies: Sequence[Source]
) -> Evaluation:
    """Return the metrics of the model in `folder` on those images of `data` that are new to it."""
    metadata, classes = predictor.metadata, tuple(predictor.metadata.classes)
    reader, sets = SourceReader(Path(), Splitter(0), classes=classes), []
    for index, source in enumerate([data, *anomalies]):
        with reader.collecting_errors(key_path := "--anomalies" if index else "DATA"):
            if source.dataset in SYNTHETIC:
                raise InputError("only a sweep generates synthetic anomalies. Give real images.")
            found = reader.listed(key_path, source, labelled=index == 0)
            listing = reader.read(key_path, found, source.limit, labelled=index == 0)
            own = classes if index == 0 else ()
            how = reader.dropped[key_path], metadata.fit, metadata.value_range
            sets.append(Split(key_path, listing, metadata.stored_size, own, *how))
    if reader.errors:
        raise InputError("\n".join([*reader.errors, _KEYS]))

    new, note = _new_images(sets[0].listing, folder)
    sets[0] = replace(sets[0], listing=grouped([new], copies=True)[0])
    labelled, *anomalous = (_predictions(predictor, split) for split in sets)
    detector = AnomalyDetector.of(metadata.anomaly_score, metadata.anomaly_threshold)
    metrics = estimate_metrics(labelled, anomalous, detector)
    notes = (
        reader.notes
        + note
        + [
            f"{split.name}: class_map drops {plural(split.dropped, 'image')}."
            for split in sets
            if split.dropped
        ]
    )
    warnings = reader.warnings + [text for split in sets for text in _warnings(split)]
    return Evaluation(metadata, len(labelled), sum(map(len, anomalous)), metrics, notes, warnings)


def _new_images(listing: Listing, folder: Path) -> tuple[Listing, list[str]]:
    """Return the images that had no part in making the model, and a note on the others."""
    if not (file := folder / SEEN_IMAGES).exists():
        return listing, ["this model does not list its training images, so none was left out."]
    seen = listing.table.digest.isin(file.read_text().split())
    fact = f"{plural(seen.sum(), 'image')} that the model was trained or validated on"
    if seen.all():
        raise InputError(f"DATA has only {fact}. Give images that are new to it.")
    examples = first_few(list(listing.table.image[seen]), 2)
    return listing[~seen], [f"DATA: left out {fact}: {examples}."] * bool(seen.any())


def _predictions(predictor: Predictor, split: Split) -> pd.DataFrame:
    metadata, labels, tables = predictor.metadata, split.labels, []
    with counting("Scoring", len(labels)) as add:
        for batch in predictor.batches(len(labels)):
            pixels = np.concatenate(list(replace(split, listing=split.listing[batch]).pixels()))
            logits, scores = predictor.outputs(pixels)
            table = predictions_of(labels[batch], logits, metadata.temperature)
            tables.append(table.assign(**{metadata.anomaly_score: scores}))
            add(len(pixels))
    return pd.concat(tables, ignore_index=True).assign(unit=split.listing.table.unit.to_numpy())


def _warnings(split: Split) -> list[str]:
    table = split.listing.table
    warnings = reading_warnings(table, split.value_range)
    if absent := [f'"{name}"' for name in sorted(set(split.classes) - set(table.label))]:
        warnings.append(
            f"no image is of the class {first_few(absent)}, so balanced accuracy is over the "
            "others."
        )
    return warnings
