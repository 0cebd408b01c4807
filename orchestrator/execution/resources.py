"""Choosing the CPUs, GPU fraction and memory that each trial requests."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from adaptation.errors import InputError
from adaptation.keys import Step
from adaptation.machine import usable_memory
from adaptation.steps import Weights
from orchestrator.inputs.ingest import Ingest
from orchestrator.spec.sweep import Resources

MAX_PENDING = 64  # Trials that wait for an autoscaling cluster to grow.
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
    """The resources that each trial requests. `memory` is in bytes, and 0 requests none."""

    cpu: float
    gpu: float
    memory: int = 0
    autoscale: bool = False

    def trials_on(self, size: NodeSize) -> int:
        """Return how many trials fit on a node at once."""
        limits = [int(size.cpus / self.cpu + 1e-6)]
        if self.gpu:
            limits.append(int(size.gpus) * int(1 / self.gpu + 1e-6))
        if self.memory:
            limits.append(int(size.memory / self.memory))
        return min(limits)

    def fitting(self, sizes: Iterable[NodeSize]) -> int:
        """Return how many trials fit on all these nodes at once."""
        return sum(map(self.trials_on, sizes))

    def with_more_gpu(self) -> "ResourceRequest":
        return replace(self, gpu=min(2 * self.gpu, 1))

    def with_more_memory(self, sizes: list[NodeSize], workers: int) -> "ResourceRequest":
        """Return a request with enough memory to halve the `workers` on the most crowded node."""
        counts = [(size, min(self.trials_on(size), workers)) for size in sizes]
        # Half a trial is left over, as the memory of like nodes differs a little.
        halving = [size.memory / (count // 2 + 0.5) for size, count in counts if count > 1]
        return replace(self, memory=int(min(halving, default=self.memory)))

    def __str__(self) -> str:
        parts = [f"{self.cpu:g} CPU"]
        if self.gpu:
            parts.append(f"{self.gpu:g} GPU")
        memory = f", with {self.memory / GB:.1f} GB of memory" if self.memory else ""
        return " and ".join(parts) + memory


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


def choose_request(
    asked: Resources, sizes: list[NodeSize], estimate: MemoryEstimate
) -> ResourceRequest:
    """Return the sweep's `resources`, with a default for each that it leaves out.

    By default, up to four trials share a GPU, and they divide its node's CPUs. Without a GPU, a
    trial has one CPU, or more where memory would otherwise leave some idle.
    """
    cpus_per_gpu = min((cpus / gpus for cpus, gpus, _ in sizes if cpus and gpus), default=0)
    gpu = asked.gpu
    if gpu is None:
        trials = min(max(int(cpus_per_gpu / (asked.cpu or 1)), 1), 4)
        gpu = math.floor(100 / trials) / 100 if cpus_per_gpu else 0
    cpu = asked.cpu or min(max(int(cpus_per_gpu * gpu), 1), 4)
    request = ResourceRequest(cpu, gpu, int((asked.memory or 0) * GB), asked.autoscale)
    if asked.autoscale:  # A guess at the memory could rule out the nodes that are yet to come.
        return request
    if not request.fitting(sizes):
        raise InputError(
            f"resources: a trial asks for {request}, which fits no node "
            f"({'; '.join(sorted(set(map(str, sizes))))}). Ask for less, "
            "or set resources.autoscale: true if the cluster will add such nodes."
        )
    if asked.memory:
        return request
    smallest = min(size.memory for size in sizes if request.trials_on(size))
    needed = estimate.on_gpu if gpu else estimate.on_cpu
    request = replace(request, memory=int(min(needed, smallest)))
    if gpu or asked.cpu:
        return request
    return replace(request, cpu=min(int(s.cpus / n) for s in sizes if (n := request.trials_on(s))))


def autoscaling_warning(request: ResourceRequest, asked: Resources) -> str | None:
    """Return a warning if an autoscaling sweep would request no GPU only by default."""
    if asked.autoscale and asked.gpu is None and not request.gpu:
        return (
            "no live node has a GPU, so trials ask for none, and autoscaling will add none for "
            "them. Set resources.gpu, to 0.25 say, or to 0 if CPUs are what you want."
        )
    return None
