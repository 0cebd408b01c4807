"""Checks before the first trial, and the choice of each trial's share of the cluster."""

import math
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from adaptation.errors import InputError, redact
from orchestrator.installation import fingerprint, scratch_folder
from orchestrator.location import Location
from orchestrator.sweep import Resources

_PATIENCE = 60
_AUTOSCALE_SLOTS = 64


@dataclass(frozen=True)
class Share:
    """What each trial asks for, and how many are handed to Ray at once."""

    cpu: float
    gpu: float
    autoscale: bool

    def slots(self) -> int:
        fitting = sum(self.trials_on(*size) for size in node_sizes())
        return max(fitting, _AUTOSCALE_SLOTS if self.autoscale else 1)

    def trials_on(self, cpus: float, gpus: float) -> int:
        by_cpu = int(cpus / self.cpu + 1e-6)
        return min(by_cpu, int(gpus) * int(1 / self.gpu + 1e-6)) if self.gpu else by_cpu

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU" + (f" and {self.gpu:g} GPU" if self.gpu else "")


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_sizes() -> list[tuple[float, float]]:
    """The CPUs and GPUs of each live node."""
    resources = (node["Resources"] for node in _live_nodes())
    return [(each.get("CPU", 0), each.get("GPU", 0)) for each in resources]


def choose_share(asked: Resources, sizes: list[tuple[float, float]]) -> Share:
    """What was asked. Otherwise up to four trials to a GPU, which share its node's CPUs."""
    cpus_per_gpu = min((cpus / gpus for cpus, gpus in sizes if cpus and gpus), default=0)
    gpu = asked.gpu
    if gpu is None:
        trials = min(max(int(cpus_per_gpu / (asked.cpu or 1)), 1), 4)
        gpu = math.floor(100 / trials) / 100 if cpus_per_gpu else 0
    share = Share(asked.cpu or min(max(int(cpus_per_gpu * gpu), 1), 4), gpu, asked.autoscale)
    if not (asked.autoscale or any(share.trials_on(*size) for size in sizes)):
        nodes = "; ".join(sorted({f"{cpus:g} CPU and {gpus:g} GPU" for cpus, gpus in sizes}))
        raise InputError(
            f"resources: a trial asks for {share}, which fits no node ({nodes}). Ask for less, "
            "or set resources.autoscale: true if the cluster will add such nodes."
        )
    return share


def node_name() -> str:
    """The address and the start of the ID of this node, as several may share an address."""
    return f"{ray.util.get_node_ip_address()}/{ray.get_runtime_context().get_node_id()[:8]}"


def _on_each_node(function: Callable[[], str], patience: float) -> dict[str, str]:
    """What `function` returns on each node, or what went wrong there."""
    remote = ray.remote(num_cpus=0, max_retries=0)(function)
    calls = {
        f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}": remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in _live_nodes()
    }
    ray.wait(list(calls.values()), num_returns=len(calls), timeout=patience)
    answers = {}
    for name, call in calls.items():
        try:
            answers[name] = ray.get(call, timeout=0)
        except ray.exceptions.RayError as error:
            answers[name] = f"did not answer ({str(error).strip().splitlines()[-1]})"
    return answers


def check_nodes(location: Location) -> None:
    """Each node must have this very package, and must read and write the store."""
    name, address, expected = f"store/probes/{uuid.uuid4().hex}", location.address, fingerprint()

    def inspect() -> str:
        # This travels by value, and must work where the package is missing.
        try:
            from orchestrator import installation, location
        except ImportError as error:
            return f"lacks adaptsweep ({error}). Install it there."
        if (found := installation.fingerprint()) != expected:
            return f"has adaptsweep {found}, and the driver {expected}. Install the same on both."
        try:
            there = location.Location(address)
            there.write(f"{name}-{uuid.uuid4().hex}", there.read(name))
        except (OSError, ValueError) as error:
            return f"cannot read and write the store ({error}). Give --out shared storage."
        return ""

    location.write(name, b"probe")
    try:
        answers = _on_each_node(inspect, _PATIENCE)
    finally:
        location.remove_folder("store/probes")
    if faults := [f"node {node} {fault}" for node, fault in answers.items() if fault]:
        raise InputError(redact("\n".join(faults)))


def clear_scratch(location: Location) -> None:
    """Remove each node's copies of the store's arrays."""

    def clear() -> str:
        shutil.rmtree(scratch_folder(location), ignore_errors=True)
        return ""

    _on_each_node(clear, patience=4)
