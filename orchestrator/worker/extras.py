"""The optional measures, which need more of a model than its predictions: attacks and depth."""

import numpy as np

from adaptation.methods.model_step import Model
from adaptation.models.network import Classifier
from evaluation.adversarial import withstands
from evaluation.prediction_depth import activations, depths
from evaluation.tally import Scores
from orchestrator.planning.steps import Attack, Depth
from orchestrator.worker.job import Job, Result


def _frozen_whole(step: Model, job: Job) -> Classifier:
    trained = step.whole(job.space)
    return Classifier(trained.encoder.frozen(), trained.head)


def attack(step: Attack, job: Job) -> Result:
    model, examples = _frozen_whole(step.model, job), job.space.examples(step.images)
    correct = withstands(model, examples.inputs, examples.labels, step.radius, step.steps)
    scores = Scores()
    scores.count("adversarial_accuracy", (job.space.array(step.images, "units"), correct * 1.0))
    job.attempt.write_table("contributions", scores.contributions)
    return {"metrics": scores.metrics}


def measure_depth(step: Depth, job: Job) -> Result:
    """A set's order is random, so its first images are a fair sample."""
    space, model, scores = job.space, _frozen_whole(step.model, job), Scores()
    train = space.examples(step.model.train)
    known, labels = activations(model, train.inputs[: step.limit]), train.labels[: step.limit]
    for index, scored in enumerate(step.sets, start=1):
        queries = activations(model, space.images(scored.images)[: step.limit])
        found = depths(known, labels, queries, step.neighbours)
        where = {"suite": scored.suite, "dataset": index}
        scores.note(where, len(found), prediction_depth=found.mean())
        for depth in np.arange(len(known)) / (len(known) - 1):
            scores.note(where | {"depth": depth}, len(found), depth_share=np.mean(found == depth))
        if scored.suite == "id":
            units = space.array(scored.images, "units")[: step.limit]
            scores.count("prediction_depth", (units, found))
    job.attempt.write_table("details", scores.details)
    job.attempt.write_table("contributions", scores.contributions)
    return {"metrics": scores.metrics}
