"""The work of a step that trains a model by any method: fit it, validate it and store it."""

import numpy as np

from adaptation.methods.model_step import ModelStep
from adaptation.models.network import serialise
from evaluation.metrics.calibration import log_losses
from orchestrator.worker.context import Result, StepContext, finite_logits
from orchestrator.worker.workspace import model_file


def train_model(step: ModelStep, context: StepContext) -> Result:
    adapted, history = step.fit(context.workspace, context.checkpoint)
    validation = context.workspace.examples(step.validation)
    features, labels = validation.inputs, validation.labels.numpy()
    if adapted.encoder:
        features = adapted.encoder.frozen().extract(validation.inputs)
    logits = finite_logits(adapted.head, features, history)
    context.attempt.write(model_file(step), [serialise(step.module_to_store(adapted))])
    return {
        "val_accuracy": float(np.mean(logits.argmax(axis=1) == labels)),
        "val_loss": float(log_losses(labels, logits.astype(float)).mean()),
        "val_count": len(labels),
        "history": history,
    }
