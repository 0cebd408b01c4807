"""The step that makes a model, by whichever method: train it, validate it and keep it."""

import numpy as np

from adaptation.methods.model_step import Model
from adaptation.models.network import serialise
from evaluation.calibration import log_losses
from orchestrator.worker.job import Job, Result, finite_logits
from orchestrator.worker.workspace import model_file


def train_model(step: Model, job: Job) -> Result:
    adapted, history = step.fit(job.space, job.checkpoint)
    validation = job.space.examples(step.validation)
    features, labels = validation.inputs, validation.labels.numpy()
    if adapted.encoder:
        features = adapted.encoder.frozen().extract(validation.inputs)
    logits = finite_logits(adapted.head, features, history)
    job.attempt.write(model_file(step), [serialise(step.kept(adapted))])
    return {
        "val_accuracy": float(np.mean(logits.argmax(axis=1) == labels)),
        "val_loss": float(log_losses(labels, logits.astype(float)).mean()),
        "val_count": len(labels),
        "history": history,
    }
