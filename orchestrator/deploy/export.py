"""Exporting one run's model, with its card and perhaps as ONNX."""

import shutil
import tempfile
import warnings
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from adaptation.errors import InputError
from adaptation.inference.exported import FILES, SEEN_IMAGES, read_model, save_model
from adaptation.inference.metadata import Estimate, ModelMetadata, OperatingPoint
from adaptation.inference.onnx_file import require_onnx, write_onnx
from adaptation.methods.cross_validation import FoldModel, stored_model
from adaptation.methods.model_step import ModelStep
from adaptation.models.checkpoints import stated_licence
from evaluation.analysis.classes import too_little_to_measure
from evaluation.analysis.estimates import estimate_metrics, estimates
from evaluation.analysis.false_alarms import alarm_warnings
from evaluation.analysis.operating_point import calibrated, cost_in_words, promised
from evaluation.metrics.definitions import METRICS
from orchestrator.deploy.findings import review_rates
from orchestrator.deploy.model_card import ONNX_FILE, model_card
from orchestrator.planning.run import Run
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.results.tables import Tables
from orchestrator.store.store import Warn

_CARD_FILE = "model-card.md"
_CHECKED_IMAGES = 32
_CPU = torch.device("cpu")


class Exported(NamedTuple):
    """What an export did: the run's `name`, the `files` written, and how ONNX was `checked`.

    `cost` says what its operating point costs, if it has one.
    """

    name: str
    files: list[str]
    checked: str
    cost: str


def export_run(
    output: Output,
    protocol: str | None,
    backbone: str | None,
    seed: int | None,
    folder: Path,
    onnx: bool = False,
    warn: Warn = warnings.warn,
    *,
    max_error: float | None = None,
    normal: str | None = None,
    max_missed: float | None = None,
) -> Exported:
    """Export a run's model to `folder`: by default the recommended one.

    A failure writes nothing.
    """
    if onnx:
        require_onnx()
    sweep = StoredSweep(output)
    run = sweep.find_run(protocol, backbone, seed)
    taken = (*FILES, _CARD_FILE, ONNX_FILE)
    if folder.is_file() or any(chain(*map(folder.glob, taken))):
        raise InputError(f"{folder} already holds a model or is a file. Choose another folder.")
    classes, cost = list(run.model.train.classes), ""
    if point := promised(classes, max_error, normal, max_missed):
        held_out = sweep.held_out_predictions(run)
        point = calibrated(point, held_out, classes)
        cost = cost_in_words(point, held_out, classes)
    final = sweep.final_model(run)
    sweep.require_kept(stored := stored_model(final), f"the model of {sweep.name(run)}")
    with sweep.workspace(_CPU) as workspace:
        model, distances = final.restore_classifier(workspace), None
        if reference := run.reference_of(stored):
            distances = workspace.distances(reference)[
                final.fold if isinstance(final, FoldModel) else 0
            ]
        metadata, cautions = _metadata(sweep, run, final, point), _alarm_warnings(sweep, run)
        if point:
            metadata.estimates.update(review_rates(metadata, held_out))
        if metadata.estimate and metadata.estimate.may_be_guessing:
            cautions.append("This model is not shown to beat always answering the largest class.")
        if withheld := _too_little(sweep, run):
            metadata = metadata.model_copy(
                update={"metrics": {}, "estimate": None, "estimates": {}}
            )
            cautions = [withheld]
        if onnx:
            pixels = workspace.images(run.evaluation.sets[1].images).pixels(slice(_CHECKED_IMAGES))
    with tempfile.TemporaryDirectory() as temporary:
        draft, checked = Path(temporary), ""
        metadata = save_model(model, metadata, draft, distances)
        if onnx:
            gap = write_onnx(read_model(draft, _CPU, exact=True), draft / ONNX_FILE, pixels)
            checked = (
                f"On {len(pixels)} of the sweep's images, onnxruntime gives torch's labels, and "
                f"its probabilities within {gap:.1e}."
            )
        with suppress(InputError):  # The sweep was killed before it had listed them.
            seen = output.table("splits").query("split in ['train', 'validation']").digest
            (draft / SEEN_IMAGES).write_text("".join(f"{each}\n" for each in sorted(set(seen))))
        text = model_card(metadata, sweep, run, final, cautions, checked, cost)
        (draft / _CARD_FILE).write_text(text, encoding="utf-8")
        files = sorted(file.name for file in draft.iterdir())
        folder.mkdir(parents=True, exist_ok=True)
        for name in files:
            shutil.move(draft / name, folder / name)
    for warning in cautions:
        warn(warning)
    return Exported(sweep.name(run), files, checked, cost)


def _metadata(
    sweep: StoredSweep, run: Run, final: ModelStep, point: OperatingPoint | None
) -> ModelMetadata:
    network, train = run.model.network, run.model.train
    calibration, metrics = sweep.evaluation(run).result, run.metrics(sweep.records)
    analysis = Tables(sweep.plan, sweep.schedule, sweep.store).analysis()
    return ModelMetadata(
        protocol=str(run.protocol),
        seed=run.seed,
        classes=list(train.classes),
        stored_size=train.side,
        image_size=network.weights.backbone.image_size,
        precision=network.precision,
        temperature=calibration["temperature"],
        anomaly_threshold=calibration["anomaly_threshold"],
        metrics={name: metrics[name] for name in METRICS if name in metrics},
        backbone=network.weights.backbone,
        backbone_label=run.backbone,
        fit=sweep.plan.sweep.data.fit,
        value_range=sweep.plan.sweep.data.value_range,
        anomaly_score=run.evaluation.anomaly.score,
        estimate=analysis.estimate_of(sweep.candidate(run)),
        estimates=_estimates(sweep, run),
        operating_point=point,
        refitted=final is run.refit,
        licence=_licence(sweep, run),
    )


def _licence(sweep: StoredSweep, run: Run) -> str | None:
    """Return the licences of all its pretrained weights, or None if one of them is not known."""
    stated = [stated_licence(entry) for entry, _ in sweep.members(run)]
    return " and ".join(dict.fromkeys(filter(None, stated))) if all(stated) else None


def _estimates(sweep: StoredSweep, run: Run) -> dict[str, Estimate]:
    records, predictions = sweep.records, sweep.predictions
    test, *anomalies = (predictions.stored(run, each) for each in predictions.sets("id", "anomaly"))
    contributions = [
        sweep.store.table(records[step.key], "contributions") for step in run.metric_steps(records)
    ]
    own = estimates(run.metrics(records), pd.concat(contributions))
    return estimate_metrics(test, anomalies, sweep.detector(run)) | own


def _too_little(sweep: StoredSweep, run: Run) -> str:
    test = sweep.predictions.stored(run, *sweep.predictions.sets("id"))
    return too_little_to_measure(test.unit.nunique(), len(test))


def _alarm_warnings(sweep: StoredSweep, run: Run) -> list[str]:
    detector, predictions = sweep.detector(run), sweep.predictions
    shifted = predictions.sets("ood")
    rates = {each.name: detector.flags(predictions.stored(run, each)).mean() for each in shifted}
    return alarm_warnings({sweep.candidate(run): rates})
