"""Predicting a sweep's hours and disk, from a few batches timed on this machine."""

import time
from collections.abc import Callable
from typing import Any, cast

import torch
from safetensors.torch import load_file

from adaptation.devices import fastest_precision
from adaptation.keys import Step
from adaptation.machine import usable_cpus
from adaptation.methods.ft import FineTuning, fine_tune
from adaptation.methods.model_step import Model
from adaptation.models.network import Classifier, Encoder, new_head
from adaptation.models.pretrained import fetch_backbone
from adaptation.steps import TRAINING_COST, Features, ImageSet, Weights
from adaptation.training.loop import Examples
from orchestrator.execution.resources import Footprint, Size, choose_share, memory_for_trials
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.graph import planner
from orchestrator.planning.steps import Preview, Score
from orchestrator.spec.sweep import Sweep

_START_SECONDS, _STEP_SECONDS = 20, 0.3  # Starting Ray and its workers; handing over a step.
_PREDICTION_BYTES = 28


def predict_cost(sweep: Sweep) -> dict[str, Any]:
    """For the whole sweep from nothing. It fetches and lists the data, to count the images.

    Which runs a race keeps is a guess.
    """
    ingest = Ingest(sweep)
    sweep = ingest.sweep
    graph = planner(sweep, ingest.inputs)({})
    steps = list((graph.steps | graph.guesses).values())
    size = Size(usable_cpus(), torch.cuda.device_count(), memory_for_trials())
    # The sweep may be meant for a cluster. Here it gets what this machine has.
    asked = sweep.resources.model_copy(update={} if size.gpus else {"gpu": 0})
    share = choose_share(asked, [size], Footprint.of(steps, ingest.weight_bytes))
    slots = max(share.trials_on(size), 1)
    device = torch.device("cuda" if share.gpu else "cpu")
    torch.set_num_threads(max(int(share.cpu), 1))

    precision = fastest_precision(device) if sweep.precision == "auto" else sweep.precision
    rates = {}
    for entry, inputs in zip(sweep.backbones, ingest.inputs, strict=True):
        pretrained = fetch_backbone(entry, entry.image_size or sweep.image_size)
        encoder = Encoder(pretrained.backbone, precision).to(device)
        encoder.body.load_state_dict(load_file(pretrained.weights))
        tuning = cast(FineTuning, sweep.method("FT", entry))
        rates[inputs.weights.key] = _seconds_per_image(encoder, tuning, inputs.train.side)

    seconds = disk = 0.0
    for step in steps:
        inference, training = rates[step.through.key] if step.through else min(rates.values())
        seconds += step.cost * (training / TRAINING_COST if step.backpropagates else inference)
        disk += _bytes(step, ingest.weight_bytes)
    # Trials that share a GPU take turns on it.
    lanes = size.gpus if share.gpu else slots
    overhead = _START_SECONDS + _STEP_SECONDS * len(steps) / slots
    return {
        "hours": (seconds / lanes + overhead) / 3600,
        "gigabytes": disk / 1e9,
        "slots": slots,
        "device": "GPU" if share.gpu else "CPU",
    }


def _seconds_per_image(encoder: Encoder, tuning: FineTuning, side: int) -> tuple[float, float]:
    """For inference, and for fine-tuning."""
    count = 2 * tuning.batch_size
    images = torch.randint(256, (count, 3, side, side), dtype=torch.uint8)
    examples = Examples(images, torch.randint(2, (count,)), 2)
    frozen = encoder.frozen()
    model = Classifier(encoder, new_head(encoder.backbone.features, 2, 0).to(encoder.device))
    settings = tuning.at(1e-9).model_copy(update={"epochs": 1})
    return (
        _timed(lambda: frozen.extract(images).cpu()) / count,
        _timed(lambda: fine_tune(model, examples, settings, seed=0)) / count,
    )


def _timed(work: Callable[[], object]) -> float:
    """The mean over at least two seconds, after one call to warm up."""
    work()
    began, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < 2:
        work()
        calls += 1
    return spent / calls


def _bytes(step: Step, weights: dict[str, int]) -> int:
    match step:
        case ImageSet():
            return step.count * 3 * step.side**2
        case Features():
            return step.images.count * 4 * step.network.weights.backbone.features
        case Weights():
            return weights[step.key]
        case Model():
            return int(step.kept_share * weights[step.network.weights.key])
        case Preview():
            return 0  # Its predictions are the score's.
        case Score():
            return sum(scored.images.count for scored in step.sets) * _PREDICTION_BYTES
    return 0
