"""Doing a step, whatever its kind, and recording it."""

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
    Hardware,
    Predict,
    Sampled,
    Score,
    Validate,
)
from orchestrator.store.attempt import Attempt, Checkpoint
from orchestrator.store.records import Record
from orchestrator.worker import preparation, scoring, training
from orchestrator.worker.job import Job, Result
from orchestrator.worker.workspace import Workspace

_WORK: dict[type[Step], Callable[[Any, Job], Result]] = {
    Hardware: preparation.describe_hardware,
    Corrupted: preparation.corrupt_images,
    Sampled: preparation.sample_corruptions,
    Features: preparation.extract_features,
    Model: training.train_model,
    Validate: scoring.validate,
    Calibrate: scoring.calibrate,
    Predict: scoring.predict,
    Score: scoring.score_predictions,
    Attack: scoring.attack,
}


def perform(step: Step, space: Workspace, node: str, checkpoint_seconds: float) -> Record:
    """Do a step, after those of its parts that are not done, and record each."""

    @cache
    def frozen(model: Model) -> Adapted:
        head, encoder = model.restore(space)
        return Adapted(head, encoder.frozen() if encoder else None)

    return _perform(step, space, node, checkpoint_seconds, frozen)


def _perform(
    step: Step, space: Workspace, node: str, seconds: float, frozen: Callable[[Model], Adapted]
) -> Record:
    work = next(work for kind, work in _WORK.items() if isinstance(step, kind))
    checkpoint = Checkpoint(space.store, step.key, seconds)
    with Attempt(space.store, step) as attempt:
        for part in step.parts:
            if space.store.record(part.key) is None:
                _perform(part, space, node, seconds, frozen)
        try:
            result, status = work(step, Job(space, attempt, checkpoint, frozen)), "complete"
        except Diverged as diverged:
            result, status = {"history": diverged.history}, "diverged"
        record = attempt.commit(checkpoint.earlier_seconds, status=status, result=result, node=node)
    checkpoint.remove()
    return record
