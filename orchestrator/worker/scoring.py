"""The steps that measure a model: validate, calibrate, predict each set, and score."""

from collections import defaultdict

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adaptation.models.anomaly_scores import Distances, anomaly_scores
from adaptation.models.network import serialise
from adaptation.steps import Features
from adaptation.training.loop import Diverged
from evaluation.anomaly_scoring import Alarm, threshold
from evaluation.calibration import fit_temperature, log_losses
from evaluation.corruptions import SEVERITIES
from evaluation.distortion import linear_cka
from evaluation.scoring import predictions_of, reliability_bins, score
from orchestrator.planning.steps import (
    REFERENCE_IMAGES,
    Calibrate,
    Pass,
    Predict,
    Reference,
    Sampled,
    Score,
    Scored,
    Validate,
)
from orchestrator.worker.job import Job, Result, finite_logits
from orchestrator.worker.workspace import DISTANCES_FILE


def _forward(step: Pass, job: Job) -> tuple[Tensor, np.ndarray]:
    """The model's features and logits for the set."""
    head, encoder, _ = job.frozen(step.model)
    if encoder:
        features = encoder.extract(job.space.images(step.images))
    else:
        assert step.features, "the plan gives features to a model without an encoder"
        features = job.space.features(step.features)
    return features, finite_logits(head, features)


def validate(step: Validate, job: Job) -> Result:
    _, logits = _forward(step, job)
    labels = job.space.array(step.images, "labels")
    right, losses = logits.argmax(axis=1) == labels, log_losses(labels, logits.astype(float))
    table = pd.DataFrame({"accuracy": right, "loss": losses})
    classes = table.groupby(labels).mean()
    cells = table.groupby(job.space.cells(step.images, step.subgroups)).mean()
    return {
        "val_balanced_accuracy": float(classes.accuracy.mean()),
        "val_balanced_loss": float(classes.loss.mean()),
        "val_worst_group_accuracy": float(cells.accuracy.min()),
        "val_worst_group_loss": float(cells.loss.max()),
    }


def fit_reference(step: Reference, job: Job) -> Result:
    source = step.source
    examples = job.space.examples(source if isinstance(source, Features) else source.train)
    # The classes take turns, so that a rare one is whole. Within each, the order is random.
    labels = pd.Series(examples.labels.numpy())
    turns = labels.groupby(labels).cumcount().to_numpy()
    rows = torch.from_numpy(np.sort(turns.argsort(kind="stable")[:REFERENCE_IMAGES]))
    if isinstance(source, Features):
        features = examples.inputs[rows]
    else:
        encoder = job.frozen(source).encoder
        assert encoder, "the plan gives features to a model without an encoder"
        parts = rows.split(encoder.batch_size)
        features = torch.cat([encoder.extract(examples.inputs[part]) for part in parts])
    if not features.isfinite().all():
        raise Diverged
    distances = Distances.fitted(features, examples.labels[rows])
    job.attempt.write(DISTANCES_FILE, [serialise(distances)])
    return {}


def _anomaly_scores(
    step: Calibrate | Predict, features: Tensor, logits: np.ndarray, job: Job
) -> pd.DataFrame:
    distances = job.space.distances(step.reference) if step.reference else None
    return pd.DataFrame(anomaly_scores(logits, features, distances))


def calibrate(step: Calibrate, job: Job) -> Result:
    features, logits = _forward(step, job)
    scores = _anomaly_scores(step, features, logits, job)
    job.attempt.write_table("scores", scores)
    temperature = fit_temperature(job.space.array(step.images, "labels"), logits)
    return {"temperature": temperature, "scores": list(scores)}


def predict(step: Predict, job: Job) -> Result:
    space = job.space
    temperature = space.record(step.calibration).result["temperature"]
    features, logits = _forward(step, job)
    scores = _anomaly_scores(step, features, logits, job)
    table = predictions_of(space.array(step.images, "labels"), logits, temperature)
    table = table.join(scores.drop(columns="msp"))  # That is the log-odds, negated.
    job.attempt.write_table("predictions", table.assign(unit=space.array(step.images, "units")))
    result: Result = {"scores": list(scores)}
    if not step.model.changes_backbone:
        result["cka"] = 1.0
    elif step.features:
        result["cka"] = linear_cka(space.features(step.features).numpy(), features.cpu().numpy())
    return result


def score_predictions(step: Score, job: Job) -> Result:
    space, tables, similarities = job.space, [], defaultdict(list)
    for index, prediction in enumerate(step.predictions, start=1):
        suite, table = step.sets[index].suite, space.table(prediction, "predictions")
        if suite in ("id", "ood"):
            similarities[f"cka_{suite}"].append(space.record(prediction).result["cka"])
        # The names of sets are not part of the key, so they are not stored.
        table = table.assign(suite=suite, dataset=np.int16(index))
        if subgroups := step.sets[index].subgroups:
            table["subgroup"] = space.subgroups(subgroups)
        tables.append(table.assign(**_corruptions(step.sets[index], job)))

    predictions = pd.concat(tables, ignore_index=True).astype({"suite": "category"})
    alarm = Alarm(step.anomaly.score, _thresholds(step, job))
    scores = score(predictions, alarm)
    job.attempt.write_table("details", scores.details)
    job.attempt.write_table("contributions", scores.contributions)
    job.attempt.write_table("reliability", reliability_bins(predictions))
    metrics = scores.metrics | {name: float(np.mean(v)) for name, v in similarities.items()}
    return {
        "metrics": metrics,
        "temperature": space.record(step.calibration).result["temperature"],
        "anomaly_threshold": -alarm.thresholds[alarm.score],
    }


def _thresholds(step: Score, job: Job) -> dict[str, float]:
    result = job.space.record(step.thresholds).result
    if "scores" not in result:  # From release 0.1.0. It stands only for the default settings.
        return {"msp": -result["anomaly_threshold"]}
    scores, share = job.space.table(step.thresholds, "scores"), step.anomaly.false_alarms
    return {name: threshold(scores[name].to_numpy(), share) for name in scores}


def _corruptions(scored: Scored, job: Job) -> dict[str, np.ndarray]:
    """Each image's severity, which is 0 if it is clean; and in a sample, its corruption."""
    if isinstance(scored.images, Sampled):
        samples = job.space.table(scored.images, "samples")
        return {name: samples[name].to_numpy() for name in ("corruption", "severity")}
    levels = SEVERITIES if scored.suite == "corruption" else (0,)
    return {"severity": np.repeat(np.array(levels, np.int8), scored.images.count // len(levels))}
