"""What each kind of step does on a worker. Nothing here knows of Ray."""

import os
import platform
import tempfile
from copy import deepcopy
from dataclasses import dataclass
from functools import singledispatch
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adaptation.augment.views import ViewBank
from adaptation.devices import fastest_precision
from adaptation.methods.ft import fine_tune
from adaptation.methods.lp import probe, probe_views
from adaptation.methods.wise import interpolate
from adaptation.models.network import Classifier, new_head, serialise
from adaptation.training.loop import Diverged, Examples, History
from evaluation.adversarial import withstands
from evaluation.calibration import fit_temperature, log_losses
from evaluation.corruptions import SEVERITIES, corrupt
from evaluation.distortion import linear_cka
from evaluation.scoring import Scores, predictions_of, reliability_bins, score
from orchestrator.planning import steps
from orchestrator.store.records import Record
from orchestrator.store.store import Attempt, Checkpoint
from orchestrator.worker.workspace import Workspace

Result = dict[str, Any]
FALSE_ALARMS = 0.05  # The share of validation images that the anomaly threshold flags.
_CHUNK = 4096  # Rows at a time, so that memory does not grow with a set.


@dataclass(frozen=True)
class Job:
    space: Workspace
    attempt: Attempt
    checkpoint: Checkpoint


def perform(step: steps.Step, space: Workspace, node: str, checkpoint_seconds: float) -> Record:
    """Do a step and record it."""
    checkpoint = Checkpoint(space.store, step.key, checkpoint_seconds)
    with Attempt(space.store, step.key) as attempt:
        try:
            result, status = _work(step, Job(space, attempt, checkpoint)), "complete"
        except Diverged as diverged:
            result, status = {"history": diverged.history}, "diverged"
        record = attempt.commit(status=status, result=result, node=node)
    checkpoint.remove()
    return record


@singledispatch
def _work(step: steps.Step, job: Job) -> Result:
    raise NotImplementedError(step.kind)


@_work.register
def _hardware(step: steps.Hardware, job: Job) -> Result:
    device = job.space.device
    cpu = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "precision": fastest_precision(device),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "torch": version("torch"),
    }


@_work.register
def _corrupt(step: steps.Corrupted, job: Job) -> Result:
    images, labels, units = (job.space.array(step.clean, n) for n in ("images", "labels", "units"))
    pixels = (corrupt(images, step.name, severity) for severity in SEVERITIES)
    job.attempt.write_images(pixels, *(np.tile(each, len(SEVERITIES)) for each in (labels, units)))
    return {}


@_work.register
def _extract(step: steps.Features, job: Job) -> Result:
    encoder, images = job.space.encoder(step.network).frozen(), job.space.images(step.images)
    parts = (encoder.extract(chunk).cpu().numpy() for chunk in images.split(_CHUNK))
    job.attempt.write_array("features", len(images), parts)
    return {}


@_work.register
def _probe(step: steps.Probe, job: Job) -> Result:
    space, settings = job.space, step.training
    examples = space.examples(step.train, step.features)
    head = _random_head(step).to(space.device)
    if step.augmentation is None:
        history = probe(
            head, examples, settings, seed=step.seed, vat=step.vat, checkpoint=job.checkpoint
        )
    else:
        with tempfile.TemporaryDirectory(dir=space.scratch) as spool:
            bank = ViewBank(
                space.encoder(step.network).frozen(),
                examples,
                step.augmentation,
                views=step.views,
                epochs=settings.epochs,
                seed=step.seed,
                spool=Path(spool),
            )
            history = probe_views(head, bank, settings, job.checkpoint)
    logits = _logits(head, space.features(step.validation), history)
    job.attempt.write("head.safetensors", [serialise(head)])
    return _validated(space.array(step.validation.images, "labels"), logits, history)


@_work.register
def _fine_tune(step: steps.FineTune, job: Job) -> Result:
    space = job.space
    head = space.head(step.probe) if step.probe else _random_head(step).to(space.device)
    model = Classifier(deepcopy(space.encoder(step.network)), head)
    history = fine_tune(
        model,
        space.examples(step.train),
        step.training,
        seed=step.seed,
        batchnorm=step.batchnorm,
        augmentation=step.augmentation,
        checkpoint=job.checkpoint,
    )
    return _keep(model, space.examples(step.validation), history, job)


@_work.register
def _interpolate(step: steps.Interpolate, job: Job) -> Result:
    model = job.space.classifier(step.probe)
    interpolate(model, job.space.classifier(step.tuned), step.weight)
    return _keep(model, job.space.examples(step.tuned.validation), [], job)


def _random_head(step: steps.Probe | steps.FineTune) -> nn.Linear:
    return new_head(step.network.weights.backbone.features, len(step.train.classes), step.seed)


def _keep(model: Classifier, validation: Examples, history: History, job: Job) -> Result:
    logits = _logits(model.head, model.encoder.frozen().extract(validation.inputs), history)
    job.attempt.write("model.safetensors", [serialise(model)])
    return _validated(validation.labels.numpy(), logits, history)


@torch.no_grad()
def _logits(head: nn.Linear, features: Tensor, history: History | None = None) -> np.ndarray:
    logits = torch.cat([head(part.to(head.weight.device)) for part in features.split(_CHUNK)])
    if not logits.isfinite().all():
        raise Diverged(history)
    return logits.cpu().numpy()


def _validated(labels: np.ndarray, logits: np.ndarray, history: History) -> Result:
    return {
        "val_accuracy": float(np.mean(logits.argmax(axis=1) == labels)),
        "val_loss": float(log_losses(labels, logits.astype(float)).mean()),
        "val_count": len(labels),
        "history": history,
    }


@_work.register
def _evaluate(step: steps.Evaluate, job: Job) -> Result:
    space, encoder = job.space, None
    if isinstance(step.model, steps.Probe):
        head = space.head(step.model)
    else:
        model = space.classifier(step.model)
        head, encoder = model.head, model.encoder.frozen()

    tables, temperature = [], 1.0
    similarities: dict[str, list[float]] = {}
    for index, (suite, images, cached) in enumerate(step.sets):
        pretrained = space.features(cached) if cached else torch.empty(0)
        features = encoder.extract(space.images(images)) if encoder else pretrained
        labels, logits = space.array(images, "labels"), _logits(head, features)
        if suite == "validation":
            temperature = fit_temperature(labels, logits)
        if suite in ("id", "ood"):
            similarity = linear_cka(pretrained.numpy(), features.cpu().numpy())
            similarities.setdefault(f"cka_{suite}", []).append(similarity)
        levels = SEVERITIES if suite == "corruption" else (0,)
        table = predictions_of(labels, logits, temperature).assign(
            suite=suite,
            dataset=np.int16(index),  # Names are not part of the key, so they are not stored.
            severity=np.repeat(np.array(levels, np.int8), len(labels) // len(levels)),
            unit=space.array(images, "units"),
        )
        tables.append(table)

    scored = pd.concat(tables[1:], ignore_index=True).astype({"suite": "category"})
    scores = score(scored)
    job.attempt.write_table("predictions", scored)
    job.attempt.write_table("details", scores.details)
    job.attempt.write_table("contributions", scores.contributions)
    job.attempt.write_table("reliability", reliability_bins(scored))
    return {
        "metrics": scores.metrics | {name: float(np.mean(v)) for name, v in similarities.items()},
        "temperature": temperature,
        "anomaly_threshold": float(tables[0].log_odds.quantile(FALSE_ALARMS, "lower")),
    }


@_work.register
def _attack(step: steps.Attack, job: Job) -> Result:
    trained, examples = job.space.classifier(step.model), job.space.examples(step.images)
    model = Classifier(trained.encoder.frozen(), trained.head)
    correct = withstands(model, examples.inputs, examples.labels, step.radius, step.steps)
    scores = Scores()
    scores.count("adversarial_accuracy", (job.space.array(step.images, "units"), correct * 1.0))
    job.attempt.write_table("contributions", scores.contributions)
    return {"metrics": scores.metrics}
