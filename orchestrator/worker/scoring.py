"""The steps that measure a model: validate, calibrate, predict each set, score, and attack."""

from collections import defaultdict

import numpy as np
import pandas as pd
from torch import Tensor

from adaptation.models.confidence import log_odds
from adaptation.models.network import Classifier
from evaluation.adversarial import withstands
from evaluation.calibration import fit_temperature, log_losses
from evaluation.corruptions import SEVERITIES
from evaluation.distortion import linear_cka
from evaluation.scoring import Scores, predictions_of, reliability_bins, score
from orchestrator.planning.steps import (
    Attack,
    Calibrate,
    Pass,
    Predict,
    Sampled,
    Score,
    Scored,
    Validate,
)
from orchestrator.worker.job import Job, Result, finite_logits

FALSE_ALARMS = 0.05  # The share of validation images that the anomaly threshold flags.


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
    figures = {
        "val_balanced_accuracy": logits.argmax(axis=1) == labels,
        "val_balanced_loss": log_losses(labels, logits.astype(float)),
    }
    return {name: float(pd.Series(v).groupby(labels).mean().mean()) for name, v in figures.items()}


def calibrate(step: Calibrate, job: Job) -> Result:
    _, logits = _forward(step, job)
    return {
        "temperature": fit_temperature(job.space.array(step.images, "labels"), logits),
        "anomaly_threshold": float(np.quantile(log_odds(logits), FALSE_ALARMS, method="lower")),
    }


def predict(step: Predict, job: Job) -> Result:
    space = job.space
    temperature = space.record(step.calibration).result["temperature"]
    features, logits = _forward(step, job)
    table = predictions_of(space.array(step.images, "labels"), logits, temperature)
    job.attempt.write_table("predictions", table.assign(unit=space.array(step.images, "units")))
    if not step.model.changes_backbone:
        return {"cka": 1.0}
    if step.features:
        return {"cka": linear_cka(space.features(step.features).numpy(), features.cpu().numpy())}
    return {}


def score_predictions(step: Score, job: Job) -> Result:
    space, tables, similarities = job.space, [], defaultdict(list)
    for index, prediction in enumerate(step.predictions, start=1):
        suite, table = step.sets[index].suite, space.table(prediction, "predictions")
        if suite in ("id", "ood"):
            similarities[f"cka_{suite}"].append(space.record(prediction).result["cka"])
        # The names of sets are not part of the key, so they are not stored.
        table = table.assign(suite=suite, dataset=np.int16(index))
        tables.append(table.assign(**_corruptions(step.sets[index], job)))

    predictions = pd.concat(tables, ignore_index=True).astype({"suite": "category"})
    scores = score(predictions)
    job.attempt.write_table("details", scores.details)
    job.attempt.write_table("contributions", scores.contributions)
    job.attempt.write_table("reliability", reliability_bins(predictions))
    metrics = scores.metrics | {name: float(np.mean(v)) for name, v in similarities.items()}
    return {"metrics": metrics, **space.record(step.calibration).result}


def _corruptions(scored: Scored, job: Job) -> dict[str, np.ndarray]:
    """Each image's severity, which is 0 if it is clean; and in a sample, its corruption."""
    if isinstance(scored.images, Sampled):
        samples = job.space.table(scored.images, "samples")
        return {name: samples[name].to_numpy() for name in ("corruption", "severity")}
    levels = SEVERITIES if scored.suite == "corruption" else (0,)
    return {"severity": np.repeat(np.array(levels, np.int8), scored.images.count // len(levels))}


def attack(step: Attack, job: Job) -> Result:
    trained, examples = step.model.whole(job.space), job.space.examples(step.images)
    model = Classifier(trained.encoder.frozen(), trained.head)
    correct = withstands(model, examples.inputs, examples.labels, step.radius, step.steps)
    scores = Scores()
    scores.count("adversarial_accuracy", (job.space.array(step.images, "units"), correct * 1.0))
    job.attempt.write_table("contributions", scores.contributions)
    return {"metrics": scores.metrics}
