"""Querying every node: its resources and whether it can run trials, and cleaning up on it."""

import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from adaptation.errors import InputError, redact
from orchestrator.execution.resources import NodeSize, ResourceRequest
from orchestrator.installation import fingerprint
from orchestrator.store.location import Location
from orchestrator.worker.scratch import Scratch

_TIMEOUT = 60


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_sizes() -> list[NodeSize]:
    return [_size(node["Resources"]) for node in _live_nodes()]


def describe_wait(request: ResourceRequest) -> str:
    free = _size(ray.available_resources())
    return f"Waiting for a worker that has {request}. The nodes have {free} free."


def _size(resources: dict[str, float]) -> NodeSize:
    return NodeSize(*(resources.get(name, 0) for name in ("CPU", "GPU", "memory")))


def node_name() -> str:
    """Return this node's address and the start of its ID, as several nodes may share an address."""
    return f"{ray.util.get_node_ip_address()}/{ray.get_runtime_context().get_node_id()[:8]}"


def _on_each_node(function: Callable[[], str], timeout: float) -> dict[str, str]:
    """Return what `function` returns on each node, or what went wrong there."""
    remote = ray.remote(num_cpus=0, max_retries=0)(function)
    calls = {
        f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}": remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in _live_nodes()
    }
    ray.wait(list(calls.values()), num_returns=len(calls), timeout=timeout)
    answers = {}
    for name, call in calls.items():
        try:
            answers[name] = ray.get(call, timeout=0)
        except ray.exceptions.RayError as error:
            answers[name] = f"did not answer ({str(error).strip().splitlines()[-1]})"
    return answers


def check_nodes(location: Location) -> None:
    """Raise InputError unless every node has the driver's source code and can use the store."""
    name, address, expected = f"store/probes/{uuid.uuid4().hex}", location.address, fingerprint()

    def inspect() -> str:
        # Ray pickles this function by value, so it runs even where the package is missing.
        try:
            from orchestrator import installation
        except ImportError as error:
            return f"lacks adaptsweep ({error}). Install it there."
        if (found := installation.fingerprint()) != expected:
            return f"has adaptsweep {found}, and the driver {expected}. Install the same on both."
        from orchestrator.store.location import Location

        try:
            there = Location(address)
            there.write(f"{name}-{uuid.uuid4().hex}", there.read(name))
        except (OSError, ValueError) as error:
            return f"cannot read and write the store ({error}). Give --out shared storage."
        return ""

    location.write(name, b"probe")
    try:
        answers = _on_each_node(inspect, _TIMEOUT)
    finally:
        location.remove_folder("store/probes")
    if problems := [f"node {node} {problem}" for node, problem in answers.items() if problem]:
        raise InputError(redact("\n".join(problems)))


def clear_scratch(run: str) -> None:
    """Remove each node's copies of the store's arrays."""

    def clear() -> str:
        Scratch(run).remove()
        return ""

    _on_each_node(clear, timeout=4)
