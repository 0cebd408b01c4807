"""Evaluating an exported model on new labelled images, beside the metrics of its run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.inference.exported import SEEN_IMAGES
from adaptation.inference.predictor import Predictor
from adaptation.progress import counting
from adaptation.sources.groups import grouped
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from evaluation.analysis.estimates import estimate_metrics
from evaluation.metrics.anomaly_scoring import AnomalyDetector
from evaluation.metrics.scoring import predictions_of
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.deploy.findings import Evaluation, review_rates
from orchestrator.inputs.data_warnings import reading_warnings
from orchestrator.inputs.sources import SourceReader
from orchestrator.inputs.splits import Split
from orchestrator.spec.data import Source

_KEYS = "To give a source keys, write it as in a sweep: '{path: new, class_map: {puppy: dog}}'."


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
    metrics = estimate_metrics(labelled, anomalous, detector) | review_rates(metadata, labelled)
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
    return Evaluation(
        metadata, sets[0], labelled, sum(map(len, anomalous)), metrics, notes, warnings
    )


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
