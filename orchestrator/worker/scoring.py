"""The work of the steps that evaluate a model: validating, calibrating, predicting and scoring."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from adaptation.inference.anomaly_scores import Distances
from adaptation.methods.cross_validation import CrossValidated
from adaptation.methods.model_step import ModelStep
from adaptation.models.network import serialise
from adaptation.steps import Features, ImageSet, Subset
from adaptation.training.loop import Diverged
from evaluation.corruptions import SEVERITIES
from evaluation.metrics.anomaly_scoring import AnomalyDetector, threshold
from evaluation.metrics.calibration import fit_temperature, log_losses
from evaluation.metrics.distortion import linear_cka
from evaluation.metrics.scoring import (
    logits_to_store,
    predictions_of,
    reliability_bins,
    score,
    score_folds,
)
from orchestrator.planning.generated_sets import Noise
from orchestrator.planning.steps import (
    FOLDED_SUITES,
    REFERENCE_IMAGES,
    Calibrate,
    Evaluate,
    EvaluationSet,
    ForwardPass,
    Predict,
    Reference,
    Validate,
)
from orchestrator.worker.context import Result, StepContext
from orchestrator.worker.forward import Outputs, forward
from orchestrator.worker.workspace import DISTANCES_FILE


def _forward(step: ForwardPass, context: StepContext) -> Outputs:
    adapted = context.frozen(step.model)
    return forward(step.model, adapted, step.images, step.features, context.workspace)


def validate(step: Validate, context: StepContext) -> Result:
    logits = _forward(step, context).logits
    labels = context.workspace.array(step.images, "labels")
    right, losses = logits.argmax(axis=1) == labels, log_losses(labels, logits.astype(float))
    table = pd.DataFrame({"accuracy": right, "loss": losses})
    classes = table.groupby(labels).mean()
    cells = table.groupby(context.workspace.cells(step.images, step.subgroups)).mean()
    return {
        "val_balanced_accuracy": float(classes.accuracy.mean()),
        "val_balanced_loss": float(classes.loss.mean()),
        "val_worst_group_accuracy": float(cells.accuracy.min()),
        "val_worst_group_loss": float(cells.loss.max()),
    }


def fit_reference(step: Reference, context: StepContext) -> Result:
    source = step.source
    stored: nn.Module
    if isinstance(source, Features) and (folds := step.folds):
        subsets = (Subset(source.images, folds, fold, False) for fold in range(folds.count))
        stored = nn.ModuleList(_distances(replace(source, images=s), context) for s in subsets)
    else:
        stored = _distances(source, context)
    context.attempt.write(DISTANCES_FILE, [serialise(stored)])
    return {}


def _distances(source: ModelStep | Features, context: StepContext) -> Distances:
    examples = context.workspace.examples(source if isinstance(source, Features) else source.train)
    # The classes take turns, so that a rare one is whole. Within each, the order is random.
    labels = pd.Series(examples.labels.numpy())
    turns = labels.groupby(labels).cumcount().to_numpy()
    rows = np.sort(turns.argsort(kind="stable")[:REFERENCE_IMAGES])
    if isinstance(source, Features):
        features = examples.inputs[rows]
    else:
        encoder = context.frozen(source).encoder
        assert encoder, "the plan gives features to a model without an encoder"
        parts = np.split(rows, range(encoder.batch_size, len(rows), encoder.batch_size))
        features = torch.cat([encoder.extract(examples.inputs[part]) for part in parts])
    if not features.isfinite().all():
        raise Diverged
    return Distances.fitted(features, examples.labels[rows])


def calibrate(step: Calibrate, context: StepContext) -> Result:
    outputs = _forward(step, context)
    context.attempt.write_table("scores", outputs.anomaly_scores(step.reference, context.workspace))
    labels, units = (context.workspace.array(step.images, name) for name in ("labels", "units"))
    groups = len(np.unique(units))
    return {"temperature": fit_temperature(labels, outputs.logits, groups), "groups": groups}


def predict(step: Predict, context: StepContext) -> Result:
    workspace = context.workspace
    temperature = workspace.record(step.calibration).result["temperature"]
    features, logits, _ = outputs = _forward(step, context)
    scores = outputs.anomaly_scores(step.reference, workspace)
    context.attempt.write_arrays(**logits_to_store(logits))
    table = predictions_of(workspace.array(step.images, "labels"), logits, temperature)
    table = table.join(scores.drop(columns="msp"))  # That is the log-odds, negated.
    units = workspace.array(step.images, "units")
    context.attempt.write_table("predictions", table.assign(unit=units))
    result: Result = {}
    if not step.model.changes_backbone:
        result["cka"] = 1.0
    elif step.features:
        result["cka"] = linear_cka(
            workspace.features(step.features).numpy(), features.cpu().numpy()
        )
    return result


def score_predictions(step: Evaluate, context: StepContext) -> Result:
    workspace, tables, similarities = context.workspace, [], defaultdict(list)
    folds = step.model.folds if isinstance(step.model, CrossValidated) else None
    for index, (scored, prediction) in enumerate(
        zip(step.sets[1:], step.predictions, strict=True), 1
    ):
        suite, table = scored.suite, workspace.table(prediction, "predictions")
        if suite in ("id", "ood"):
            similarities[f"cka_{suite}"].append(workspace.record(prediction).result["cka"])
        # The names of sets are not part of the key, so they are not stored.
        table = table.assign(suite=suite, dataset=np.int16(index), fold=np.int8(-1))
        table["synthetic"] = isinstance(scored.images, Noise)
        if folds and suite in FOLDED_SUITES:
            table["fold"] = workspace.folds_of(scored.images, folds)
        rows, columns = workspace.rows(scored.images), _columns_of_whole(scored, context)
        tables.append(table.assign(**{name: values[rows] for name, values in columns.items()}))

    predictions = pd.concat(tables, ignore_index=True).astype({"suite": "category"})
    detector = AnomalyDetector(step.anomaly.score, _thresholds(step, context))
    scores = score(predictions, detector)
    context.attempt.write_table("details", scores.details)
    context.attempt.write_table("contributions", scores.contributions)
    context.attempt.write_table("reliability", reliability_bins(predictions))
    if folds:
        context.attempt.write_table("folds", score_folds(predictions, detector))
    metrics = scores.metrics | {name: float(np.mean(v)) for name, v in similarities.items()}
    own = detector.thresholds[detector.score]
    return {
        "metrics": metrics,
        "temperature": workspace.record(step.calibration).result["temperature"],
        "anomaly_threshold": -own if math.isfinite(own) else None,
    }


def _thresholds(step: Evaluate, context: StepContext) -> dict[str, float]:
    scores, fraction = context.workspace.table(step.thresholds, "scores"), step.anomaly.false_alarms
    groups = context.workspace.record(step.thresholds).result["groups"]
    return {name: threshold(scores[name].to_numpy(), fraction, groups) for name in scores}


def _columns_of_whole(scored: EvaluationSet, context: StepContext) -> dict[str, np.ndarray]:
    """Return `severity`, and any `corruption` and `subgroup`, for a set before it is cut to a fold.

    A clean image has the severity 0.
    """
    workspace = context.workspace
    whole: ImageSet = scored.images.images if isinstance(scored.images, Subset) else scored.images
    if "samples.parquet" in workspace.record(whole).files:
        samples = workspace.table(whole, "samples")
        return {name: samples[name].to_numpy() for name in ("corruption", "severity")}
    levels = SEVERITIES if scored.suite == "corruption" else (0,)
    columns = {"severity": np.repeat(np.array(levels, np.int8), whole.count // len(levels))}
    return columns | (
        {"subgroup": workspace.subgroups(scored.subgroups)} if scored.subgroups else {}
    )
