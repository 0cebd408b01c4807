"""The optional steps that need more than predictions: the adversarial attack, and depth."""

import numpy as np

from adaptation.methods.model_step import ModelStep
from adaptation.models.network import Classifier
from evaluation.metrics.adversarial import withstands
from evaluation.metrics.prediction_depth import activations, depths
from evaluation.metrics.run_metrics import RunMetrics
from orchestrator.planning.steps import Attack, Depth
from orchestrator.worker.context import Result, StepContext


def _frozen_classifier(step: ModelStep, context: StepContext) -> Classifier:
    trained = step.restore_classifier(context.workspace)
    return Classifier(trained.encoder.frozen(), trained.head)


def attack(step: Attack, context: StepContext) -> Result:
    model = _frozen_classifier(step.model, context)
    examples = context.workspace.examples(step.images)
    correct = withstands(model, examples.inputs[:], examples.labels, step.radius, step.steps)
    totals, units = RunMetrics(), context.workspace.array(step.images, "units")
    totals.add_set("adversarial_accuracy", (units, correct * 1.0))
    context.attempt.write_table("contributions", totals.contributions)
    return {"metrics": totals.metrics}


def measure_depth(step: Depth, context: StepContext) -> Result:
    """Measure prediction depth on the first images of each set, which are a random sample."""
    workspace = context.workspace
    model = _frozen_classifier(step.model, context)
    totals = RunMetrics()
    train = workspace.examples(step.model.train)
    known, labels = activations(model, train.inputs[: step.limit]), train.labels[: step.limit]
    for index, scored in enumerate(step.sets, start=1):
        queries = activations(model, workspace.images(scored.images)[: step.limit])
        found = depths(known, labels, queries, step.neighbours)
        where = {"suite": scored.suite, "dataset": index}
        totals.add_details(where, len(found), prediction_depth=found.mean())
        for depth in np.arange(len(known)) / (len(known) - 1):
            fraction = np.mean(found == depth)
            totals.add_details(where | {"depth": depth}, len(found), depth_share=fraction)
        if scored.suite == "id":
            units = workspace.array(scored.images, "units")[: step.limit]
            totals.add_set("prediction_depth", (units, found))
    context.attempt.write_table("details", totals.details)
    context.attempt.write_table("contributions", totals.contributions)
    return {"metrics": totals.metrics}
