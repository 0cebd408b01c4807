"""Doing a step, whatever its kind, and recording it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from adaptation.keys import Step
from adaptation.methods.model_step import Adapted, Model
from adaptation.steps import Features
from adaptation.training.loop import Diverged
from orchestrator.planning.steps import (
    Attack,
    Calibrate,
    Corrupted,
    Depth,
    Hardware,
    Latency,
    Predict,
    Reference,
    Sampled,
    Score,
    Validate,
)
from orchestrator.store.attempt import Attempt, Checkpoint
from orchestrator.store.records import Record
from orchestrator.worker import extras, latency, preparation, scoring, training
from orchestrator.worker.job import Job, Result
from orchestrator.worker.workspace import Workspace

_WORK: dict[type[Step], Callable[[Any, Job], Result]] = {
    Hardware: preparation.describe_hardware,
    Latency: latency.measure_latency,
    Corrupted: preparation.corrupt_images,
    Sampled: preparation.sample_corruptions,
    Features: preparation.extract_features,
    Model: training.train_model,
    Validate: scoring.validate,
    Reference: scoring.fit_reference,
    Calibrate: scoring.calibrate,
    Predict: scoring.predict,
    Score: scoring.score_predictions,
    Attack: extras.attack,
    Depth: extras.measure_depth,
}


def perform(
    step: Step, space: Workspace, node: str, checkpoint_seconds: float, pause_at: float = math.inf
) -> Record:
    """Do a step, after those of its parts that are not done, and record each.

    Training that would go on past the Unix time `pause_at` saves its state and raises Paused.
    """

    @cache
    def frozen(model: Model) -> Adapted:
        head, encoder, _ = model.restore(space)
        return Adapted(head, encoder.frozen() if encoder else None)

    def do(step: Step) -> Record:
        work = next(work for kind, work in _WORK.items() if isinstance(step, kind))
        checkpoint = Checkpoint(space.store, step.key, checkpoint_seconds, pause_at)
        with Attempt(space.store, step) as attempt:
            for part in step.parts:
                if space.store.record(part.key) is None:
                    do(part)
            try:
                result, status = work(step, Job(space, attempt, checkpoint, frozen)), "complete"
            except Diverged as diverged:
                result, status = {"history": diverged.history}, "diverged"
            earlier = checkpoint.earlier_seconds
            record = attempt.commit(earlier, status=status, result=result, node=node)
        checkpoint.remove()
        return record

    try:
        return do(step)
    finally:
        frozen.cache_clear()  # `do` refers to itself, so its models would wait for the collector.
