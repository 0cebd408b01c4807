"""Running a step of any kind, and recording it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from adaptation.devices import full_precision_convolutions
from adaptation.keys import Step
from adaptation.methods.convex_probe import ProbePath, ZeroShot
from adaptation.methods.model_step import ModelStep, TrainedModel
from adaptation.steps import Features
from adaptation.training.loop import Diverged
from orchestrator.planning import generated_sets, steps
from orchestrator.store.attempt import Attempt, Checkpoint, EpochListener
from orchestrator.store.records import Record
from orchestrator.worker import extras, latency, preparation, probe_path, scoring, training
from orchestrator.worker.context import Result, StepContext
from orchestrator.worker.workspace import Workspace

_WORK: dict[type[Step], Callable[[Any, StepContext], Result]] = {
    steps.Hardware: preparation.describe_hardware,
    steps.Latency: latency.measure_latency,
    steps.TotalLatency: latency.add_latencies,
    generated_sets.Corrupted: preparation.corrupt_images,
    generated_sets.Sampled: preparation.sample_corruptions,
    generated_sets.CorruptedShard: preparation.corrupt_shard,
    Features: preparation.extract_features,
    ZeroShot: probe_path.embed_texts,
    ProbePath: probe_path.score_path,
    ModelStep: training.train_model,
    steps.Validate: scoring.validate,
    steps.Reference: scoring.fit_reference,
    steps.Calibrate: scoring.calibrate,
    steps.Predict: scoring.predict,
    steps.Evaluate: scoring.score_predictions,
    steps.Attack: extras.attack,
    steps.Depth: extras.measure_depth,
}


def run_step(
    step: Step,
    workspace: Workspace,
    node: str,
    checkpoint_seconds: float,
    pause_at: float = math.inf,
    listener: EpochListener | None = None,
) -> Record:
    """Run a step, after any of its substeps that are not done, and return its record.

    Training that would go on past the Unix time `pause_at` saves its state and raises Paused.
    """

    @cache
    def frozen(model: ModelStep) -> TrainedModel:
        return model.restore(workspace).frozen()

    def do(step: Step) -> Record:
        work = next(work for kind, work in _WORK.items() if isinstance(step, kind))
        checkpoint = Checkpoint(workspace.store, step.key, checkpoint_seconds, pause_at, listener)
        with Attempt(workspace.store, step) as attempt:
            for substep in step.substeps:
                if workspace.store.record(substep.key) is None:
                    do(substep)
            try:
                result = work(step, StepContext(workspace, attempt, checkpoint, frozen))
                status = "complete"
            except Diverged as diverged:
                result, status = {"history": diverged.history}, "diverged"
            earlier = checkpoint.earlier_seconds
            record = attempt.commit(earlier, status=status, result=result, node=node)
        checkpoint.remove()
        return record

    try:
        with full_precision_convolutions():
            return do(step)
    finally:
        frozen.cache_clear()  # `do` refers to itself, so its models would wait for the collector.
