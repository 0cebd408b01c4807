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
from adaptation.methods.model_step import ModelStep
from adaptation.models.network import Classifier, Encoder, new_head
from adaptation.steps import TRAINING_COST, Features, ImageSet, TextWeights, Weights
from adaptation.training.loop import Examples
from evaluation.metrics.scoring import ALL_LOGITS
from orchestrator.execution.resources import (
    MemoryEstimate,
    NodeSize,
    memory_for_trials,
    requests_on,
    require_room,
)
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.graph import planner
from orchestrator.planning.steps import Evaluate, EvaluateClean
from orchestrator.spec.sweep import Sweep

_START_SECONDS, _STEP_SECONDS = 20, 0.3  # To start Ray and its workers, and to start a step.
_PREDICTION_BYTES = 28


def predict_cost(sweep: Sweep) -> dict[str, Any]:
    """Return the hours, gigabytes, slots and device of the whole sweep on this machine.

    It fetches and lists the data, to count the images. Which runs a race keeps is a guess.
    """
    ingest = Ingest(sweep)
    sweep = ingest.sweep
    graph = planner(sweep, ingest.inputs)({}, None)
    steps = list((graph.steps | graph.provisional).values())
    size = NodeSize(usable_cpus(), torch.cuda.device_count(), memory_for_trials())
    # The sweep may be meant for a cluster. Here it gets what this machine has.
    asked = sweep.resources.model_copy(update={} if size.gpus else {"gpu": 0})
    requests = requests_on(size, asked, MemoryEstimate.of(steps, ingest))
    require_room(requests, asked, [size])
    request, slots = requests[0], requests.count(requests[0])
    device = torch.device("cuda" if request.gpu else "cpu")
    torch.set_num_threads(max(int(request.cpu), 1))

    precision = fastest_precision(device) if sweep.precision == "auto" else sweep.precision
    rates = {}
    each = zip(sweep.backbones, ingest.pretrained, ingest.inputs, strict=True)
    for entry, pretrained, inputs in each:
        encoder = Encoder(pretrained.backbone, precision).to(device)
        encoder.body.load_state_dict(load_file(pretrained.weights))
        tuning, side = cast(FineTuning, sweep.method("FT", entry)), inputs.train.side
        rates[inputs.weights.key] = (
            _inference_seconds(encoder, side),
            0 if entry.probe_only else _training_seconds(encoder, tuning, side),
        )

    seconds = disk = 0.0
    for step in steps:
        own = [rates[each.key] for each in step.weights_used.stored_in] if step.weights_used else []
        inference, training = map(sum, zip(*own or [min(rates.values())], strict=True))
        seconds += step.cost * (training / TRAINING_COST if step.backpropagates else inference)
        disk += _bytes(step, ingest.weight_bytes)
    # Trials that share a GPU take turns on it.
    lanes = size.gpus if request.gpu else slots
    overhead = _START_SECONDS + _STEP_SECONDS * len(steps) / slots
    return {
        "hours": (seconds / lanes + overhead) / 3600,
        "gigabytes": disk / 1e9,
        "slots": slots,
        "device": "GPU" if request.gpu else "CPU",
    }


def _inference_seconds(encoder: Encoder, side: int) -> float:
    """Return the measured seconds to extract one image's features."""
    frozen, images = encoder.frozen(), _random_images(encoder.batch_size, side)
    return _timed(lambda: frozen.extract(images).cpu()) / len(images)


def _training_seconds(encoder: Encoder, tuning: FineTuning, side: int) -> float:
    """Return the measured seconds to fine-tune on one image."""
    count = 2 * tuning.batch_size
    examples = Examples(_random_images(count, side), torch.randint(2, (count,)), 2)
    model = Classifier(encoder, new_head(encoder.backbone.features, 2, 0).to(encoder.device))
    settings = tuning.at(1e-9).model_copy(update={"epochs": 1})
    return _timed(lambda: fine_tune(model, examples, settings, seed=0)) / count


def _random_images(count: int, side: int) -> torch.Tensor:
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def _timed(work: Callable[[], object]) -> float:
    """Return the mean seconds of a call, over at least two seconds and after one warm-up call."""
    work()
    began, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < 2:
        work()
        calls += 1
    return spent / calls


def _bytes(step: Step, weights: dict[str, int]) -> int:
    """Return roughly how many bytes a step stores."""
    match step:
        case ImageSet() if step in step.pixel_steps:
            return step.count * 3 * step.side**2
        case Features():
            return step.images.count * 4 * step.network.weights.backbone.features
        case Weights() | TextWeights():
            return weights[step.key]
        case ModelStep() if step.changes_backbone:
            return int(step.stored_fraction * weights[step.network.weights.key])
        case EvaluateClean():
            return 0  # The full evaluation stores the same predictions.
        case Evaluate():
            each = _PREDICTION_BYTES + 4 * min(len(step.model.train.classes), ALL_LOGITS)
            return sum(scored.images.count for scored in step.sets) * each
    return 0
