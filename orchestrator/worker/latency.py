"""The steps that measure what a backbone or an ensemble costs to use."""

import time
from statistics import median

import torch

from adaptation.devices import device_name
from adaptation.errors import plural
from adaptation.models.network import Classifier, new_head
from evaluation.metrics.definitions import COSTS
from orchestrator.planning.steps import Latency, TotalLatency
from orchestrator.worker.context import Result, StepContext

_WARM_UPS, _FEWEST, _SECONDS = 3, 5, 0.5


@torch.no_grad()
def measure_latency(step: Latency, context: StepContext) -> Result:
    """Return the parameter count, and the median time from one image's pixels to its logits."""
    encoder, device = context.workspace.encoder(step.network), context.workspace.device
    head = new_head(encoder.backbone.features, step.classes, seed=0).to(device)
    model, size = Classifier(encoder.frozen(), head), encoder.backbone.image_size
    image = torch.full((1, 3, size, size), 128, dtype=torch.uint8)

    def timed() -> float:
        began = time.perf_counter()
        model(image.to(device)).cpu()
        return time.perf_counter() - began

    for _ in range(_WARM_UPS):
        timed()
    seconds: list[float] = []
    while len(seconds) < _FEWEST or sum(seconds) < _SECONDS:
        seconds.append(timed())
    parameters = sum(tensor.numel() for tensor in Classifier(encoder, head).parameters())
    threads = "" if device.type == "cuda" else f" with {plural(torch.get_num_threads(), 'thread')}"
    return {
        "metrics": {"latency_ms": 1000 * median(seconds), "parameters": parameters},
        "device": f"{device_name(device)}{threads} in {step.network.precision}",
    }


def add_latencies(step: TotalLatency, context: StepContext) -> Result:
    results = [context.workspace.record(member).result for member in step.members]
    totals = {name: sum(each["metrics"][name] for each in results) for name in COSTS}
    totals["parameters"] -= (len(results) - 1) * step.members[0].classes  # They share one bias.
    return {"metrics": totals, "device": results[0]["device"]}
