"""The work of the steps that evaluate a model: validating, calibrating, predicting and scoring."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adaptation.inference.anomaly_scores import Distances, anomaly_scores
from adaptation.models.network import serialise
from adaptation.steps import Features
from adaptation.training.loop import Diverged
from evaluation.corruptions import SEVERITIES
from evaluation.metrics.anomaly_scoring import AnomalyDetector, threshold
from evaluation.metrics.calibration import fit_temperature, log_losses
from evaluation.metrics.distortion import linear_cka
from evaluation.metrics.scoring import predictions_of, reliability_bins, score
from orchestrator.planning.steps import (
    REFERENCE_IMAGES,
    Calibrate,
    Evaluate,
    EvaluationSet,
    ForwardPass,
    Noise,
    Predict,
    Reference,
    Sampled,
    Validate,
)
from orchestrator.worker.context import Result, StepContext, finite_logits
from orchestrator.worker.workspace import DISTANCES_FILE


def _forward(step: ForwardPass, context: StepContext) -> tuple[Tensor, np.ndarray]:
    """Return the model's features and logits for the set."""
    head, encoder, _ = context.frozen(step.model)
    if encoder:
        features = encoder.extract(context.workspace.images(step.images))
    else:
        assert step.features, "the plan gives features to a model without an encoder"
        features = context.workspace.features(step.features)
    return features, finite_logits(head, features)


def validate(step: Validate, context: StepContext) -> Result:
    _, logits = _forward(step, context)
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
    examples = context.workspace.examples(source if isinstance(source, Features) else source.train)
    # The classes take turns, so that a rare one is whole. Within each, the order is random.
    labels = pd.Series(examples.labels.numpy())
    turns = labels.groupby(labels).cumcount().to_numpy()
    rows = torch.from_numpy(np.sort(turns.argsort(kind="stable")[:REFERENCE_IMAGES]))
    if isinstance(source, Features):
        features = examples.inputs[rows]
    else:
        encoder = context.frozen(source).encoder
        assert encoder, "the plan gives features to a model without an encoder"
        parts = rows.split(encoder.batch_size)
        features = torch.cat([encoder.extract(examples.inputs[part]) for part in parts])
    if not features.isfinite().all():
        raise Diverged
    distances = Distances.fitted(features, examples.labels[rows])
    context.attempt.write(DISTANCES_FILE, [serialise(distances)])
    return {}


def _anomaly_scores(
    step: Calibrate | Predict, features: Tensor, logits: np.ndarray, context: StepContext
) -> pd.DataFrame:
    distances = context.workspace.distances(step.reference) if step.reference else None
    return pd.DataFrame(anomaly_scores(logits, features, distances))


def calibrate(step: Calibrate, context: StepContext) -> Result:
    features, logits = _forward(step, context)
    scores = _anomaly_scores(step, features, logits, context)
    context.attempt.write_table("scores", scores)
    labels, units = (context.workspace.array(step.images, name) for name in ("labels", "units"))
    groups = len(np.unique(units))
    return {"temperature": fit_temperature(labels, logits, groups), "groups": groups}


def predict(step: Predict, context: StepContext) -> Result:
    workspace = context.workspace
    temperature = workspace.record(step.calibration).result["temperature"]
    features, logits = _forward(step, context)
    scores = _anomaly_scores(step, features, logits, context)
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
    for index, prediction in enumerate(step.predictions, start=1):
        suite, table = step.sets[index].suite, workspace.table(prediction, "predictions")
        if suite in ("id", "ood"):
            similarities[f"cka_{suite}"].append(workspace.record(prediction).result["cka"])
        # The names of sets are not part of the key, so they are not stored.
        table = table.assign(suite=suite, dataset=np.int16(index))
        table["synthetic"] = isinstance(step.sets[index].images, Noise)
        if subgroups := step.sets[index].subgroups:
            table["subgroup"] = workspace.subgroups(subgroups)
        tables.append(table.assign(**_corruptions(step.sets[index], context)))

    predictions = pd.concat(tables, ignore_index=True).astype({"suite": "category"})
    detector = AnomalyDetector(step.anomaly.score, _thresholds(step, context))
    scores = score(predictions, detector)
    context.attempt.write_table("details", scores.details)
    context.attempt.write_table("contributions", scores.contributions)
    context.attempt.write_table("reliability", reliability_bins(predictions))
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


def _corruptions(scored: EvaluationSet, context: StepContext) -> dict[str, np.ndarray]:
    """Return each image's `severity`, which is 0 if it is clean, and any sampled `corruption`."""
    if isinstance(scored.images, Sampled):
        samples = context.workspace.table(scored.images, "samples")
        return {name: samples[name].to_numpy() for name in ("corruption", "severity")}
    levels = SEVERITIES if scored.suite == "corruption" else (0,)
    return {"severity": np.repeat(np.array(levels, np.int8), scored.images.count // len(levels))}
