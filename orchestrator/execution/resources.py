"""Choosing the CPUs, GPU fraction and memory that the workers of a node request."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from adaptation.errors import InputError
from adaptation.keys import Step
from adaptation.machine import usable_memory
from adaptation.steps import Weights
from evaluation.formatting import joined
from orchestrator.inputs.ingest import Ingest
from orchestrator.spec.sweep import Resources

GB = 10**9
_DRIVER_BYTES = 1.5 * GB  # With Ray's own processes.
_TORCH_BYTES, _CUDA_BYTES = 0.8 * GB, 1.2 * GB
_COPIES = 6  # Of the weights: pretrained, trained, gradients, two moments and a checkpoint.
_ACTIVATIONS = 1.5  # Times those that are kept, for their gradients and the allocator's waste.


class NodeSize(NamedTuple):
    """The resources of one node. `memory` is in bytes."""

    cpus: float
    gpus: float
    memory: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU, {self.gpus:g} GPU and {self.memory / GB:.1f} GB"


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that a worker holds. `memory` is in bytes, and 0 requests none."""

    cpu: float
    gpu: float
    memory: int = 0

    @property
    def bundle(self) -> dict[str, float]:
        """The request as Ray writes it."""
        amounts = {"CPU": self.cpu, "GPU": self.gpu, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    def trials_on(self, size: NodeSize) -> int:
        """Return how many trials fit on a node at once."""
        limits = [int(size.cpus / self.cpu + 1e-6)]
        if self.gpu:
            limits.append(int(size.gpus) * int(1 / self.gpu + 1e-6))
        if self.memory:
            limits.append(int(size.memory / self.memory))
        return min(limits)

    def left_of(self, size: NodeSize, count: int = 1) -> NodeSize:
        """Return what `count` such trials leave of a node."""
        taken = self.cpu, self.gpu, self.memory
        return NodeSize(
            *(max(own - count * each, 0) for own, each in zip(size, taken, strict=True))
        )

    def __str__(self) -> str:
        parts = [f"{self.cpu:g} CPU" if self.cpu else "no CPU of its own"]
        if self.gpu:
            parts.append(f"{self.gpu:g} GPU")
        if self.memory:
            parts.append(f"{self.memory / GB:.1f} GB of memory")
        return joined(parts)


def memory_for_trials() -> int:
    """Return the bytes that this machine has for trials beside the driver, and at least 1 GB."""
    return int(max(usable_memory() - _DRIVER_BYTES, GB))


class MemoryEstimate(NamedTuple):
    """A rough guess at the host memory that a sweep's largest step takes, in bytes."""

    on_cpu: float
    on_gpu: float

    @classmethod
    def of(cls, steps: Iterable[Step], ingest: Ingest) -> "MemoryEstimate":
        on_cpu = on_gpu = 0.0
        for step in steps:
            if weights := cast(Weights | None, step.weights_used):
                keys = [each.key for each in weights.stored_in]
                size = sum(ingest.weight_bytes[key] for key in keys)
                kept = sum(ingest.workloads[key].activation_bytes for key in keys)
                activations = _ACTIVATIONS * step.training_batch_size * kept
                on_cpu = max(on_cpu, _COPIES * size + activations)
                on_gpu = max(on_gpu, _COPIES * size)
        return cls(_TORCH_BYTES + on_cpu, _TORCH_BYTES + _CUDA_BYTES + on_gpu)


def stated_request(asked: Resources) -> ResourceRequest:
    """Return the sweep's `resources` as a request, with the least of each that it leaves out."""
    return ResourceRequest(asked.cpu or 1, asked.gpu or 0, int((asked.memory or 0) * GB))


def requests_on(
    size: NodeSize, asked: Resources, estimate: MemoryEstimate
) -> list[ResourceRequest]:
    """Return the request of each worker that a node has room for, those with a GPU first.

    What `asked` leaves out has a default. Without a GPU, a trial has one CPU, or more where memory
    would otherwise leave some idle.
    """
    if size.gpus and asked.gpu != 0 and (requests := _on_gpu_node(size, asked, estimate)):
        return requests
    request = replace(stated_request(asked), gpu=0)
    if not asked.memory:
        request = replace(request, memory=int(min(estimate.on_cpu, size.memory)))
    if (count := request.trials_on(size)) and not (asked.cpu or asked.memory):
        request = replace(request, cpu=int(size.cpus / count))
    return [request] * count


def _on_gpu_node(
    size: NodeSize, asked: Resources, estimate: MemoryEstimate
) -> list[ResourceRequest]:
    """Return the requests of the workers that share a node's GPUs, and of at least one without.

    By default, up to four trials share a GPU, and they divide three quarters of the CPUs. The rest
    serves the steps that need no GPU.
    """
    cpus_per_gpu = (size.cpus - (0 if asked.cpu else size.cpus // 4)) / size.gpus
    sharing = min(max(int(cpus_per_gpu / (asked.cpu or 1)), 1), 4)
    gpu = asked.gpu or math.floor(100 / sharing) / 100
    cpu = asked.cpu or min(max(int(cpus_per_gpu * gpu), 1), 4)
    memory = stated_request(asked).memory or int(min(estimate.on_gpu, 0.75 * size.memory))
    with_gpu = ResourceRequest(cpu, gpu, memory)
    if not with_gpu.trials_on(size):
        return []
    without = ResourceRequest(asked.cpu or 1, 0, int(min(memory, *estimate)))
    count = max(with_gpu.trials_on(replace(without, cpu=0).left_of(size)), 1)
    left = with_gpu.left_of(size, count)
    # Trials on a GPU mostly wait for it, so a worker can share their CPUs if they leave none.
    rest = ResourceRequest(
        min(without.cpu, int(left.cpus)), 0, int(min(without.memory, left.memory))
    )
    return [with_gpu] * count + ([without] * without.trials_on(left) or [rest])


def require_room(
    requests: list[ResourceRequest], asked: Resources, sizes: Iterable[NodeSize]
) -> None:
    """Raise InputError unless the `requests` of nodes of these sizes include one as `asked`."""
    if not any(request.gpu or not asked.gpu for request in requests):
        raise InputError(
            f"resources: a trial asks for {stated_request(asked)}, which fits no node "
            f"({'; '.join(sorted(set(map(str, sizes))))}). Ask for less, "
            "or set resources.autoscale: true if the cluster will add such nodes."
        )


def describe_room(requests: list[ResourceRequest]) -> str:
    """Return a sentence on how many trials can run at once, and with what."""
    counts = Counter(map(str, requests))
    if len(counts) == 1:
        return f"Each trial gets {requests[0]}; up to {len(requests)} run at once."
    parts = "; ".join(f"{number} with {request}" for request, number in counts.items())
    return (
        f"Up to {len(requests)} trials run at once: {parts}." if counts else "No node has room yet."
    )
