"""The work of a step that trains a model by any method: fit it, validate it and store it."""

from adaptation.methods.model_step import ModelStep
from adaptation.models.network import serialise
from orchestrator.planning.steps import validation_set
from orchestrator.worker.context import Result, StepContext
from orchestrator.worker.forward import forward
from orchestrator.worker.workspace import model_file, validation_metrics


def train_model(step: ModelStep, context: StepContext) -> Result:
    adapted, history = step.fit(context.workspace, context.checkpoint)
    images, features = validation_set(step)
    logits = forward(step, adapted.frozen(), images, features, context.workspace, history).logits
    labels = context.workspace.array(images, "labels")
    context.attempt.write(model_file(step), [serialise(step.module_to_store(adapted))])
    return validation_metrics(labels, logits) | {"val_count": len(labels), "history": history}
