"""Following a cluster's nodes, and checking that each can run trials before it is given any."""

import uuid
from collections.abc import Callable

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from adaptation.errors import InputError, redact
from orchestrator.execution.node import NodeName
from orchestrator.execution.resources import NodeSize
from orchestrator.installation import fingerprint
from orchestrator.store.location import Location
from orchestrator.worker.scratch import Scratch

NODE_LABEL = "ray.io/node-id"
_PROBES = "store/probes"
_TIMEOUT = 60


def node_name() -> NodeName:
    return NodeName(ray.util.get_node_ip_address(), ray.get_runtime_context().get_node_id())


def free_resources() -> NodeSize:
    return _size(ray.available_resources())


def _size(resources: dict[str, float]) -> NodeSize:
    return NodeSize(*(resources.get(name, 0) for name in ("CPU", "GPU", "memory")))


def _live_nodes() -> dict[NodeName, NodeSize]:
    alive = (node for node in ray.nodes() if node["Alive"])
    return {NodeName(n["NodeManagerAddress"], n["NodeID"]): _size(n["Resources"]) for n in alive}


def _call_on(node: NodeName, function: Callable[[], object]) -> ray.ObjectRef:
    there = NodeAffinitySchedulingStrategy(node.id, soft=False)
    return ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(function).remote()


class NodeChecks:
    """Checks that each node has the driver's source code and can use the store at `location`.

    `refused` has the fault of each node that failed. The one node of a `private` Ray is the
    driver's own, and needs no check.
    """

    def __init__(self, location: Location, private: bool) -> None:
        self._location, self._private = location, private
        self._seen: set[NodeName] = set()
        self.refused: dict[NodeName, str] = {}
        self._calls: dict[NodeName, ray.ObjectRef] = {}
        self._retried: set[NodeName] = set()

    def first_nodes(self) -> dict[NodeName, NodeSize]:
        """Wait for the checks, and return each node's size. Raises InputError if any fails."""
        return self._poll(first=True)

    def nodes(self) -> dict[NodeName, NodeSize]:
        """Start checking any new nodes, and return the size of each live one that has passed."""
        return self._poll(first=False)

    def _poll(self, first: bool) -> dict[NodeName, NodeSize]:
        live = _live_nodes()
        for name in live.keys() - self._seen:
            self._seen.add(name)
            if not self._private:
                self._start_check(name)
        if calls := list(self._calls.values()):
            answered, _ = ray.wait(calls, num_returns=len(calls), timeout=_TIMEOUT if first else 0)
            for name in [n for n, call in self._calls.items() if first or call in answered]:
                fault = _fault(self._calls.pop(name))
                if fault and not first and name not in self._retried and name in live:
                    self._retried.add(name)  # The store may have been down for a moment.
                    self._start_check(name)
                elif fault and name in _live_nodes():
                    self.refused[name] = redact(f"node {name} {fault}")
            if not self._calls:
                self._location.remove_folder(_PROBES)
        if first and self.refused:
            raise InputError("\n".join(self.refused.values()))
        passed = (name for name in live if name not in self._calls and name not in self.refused)
        return {name: live[name] for name in passed}

    def _start_check(self, name: NodeName) -> None:
        probe, address, expected = (
            f"{_PROBES}/{uuid.uuid4().hex}",
            self._location.address,
            fingerprint(),
        )

        def inspect() -> str:
            # Ray pickles this function by value, so it runs even where the package is missing.
            try:
                from orchestrator import installation
            except ImportError as error:
                return f"lacks adaptsweep ({error}). Install it there."
            if (found := installation.fingerprint()) != expected:
                return (
                    f"has adaptsweep {found}, and the driver {expected}. Install the same on both."
                )
            from orchestrator.store.location import Location

            try:
                there = Location(address)
                there.write(f"{probe}-answer", there.read(probe))
            except (OSError, ValueError) as error:
                return f"cannot read and write the store ({error}). Give --out shared storage."
            return ""

        self._location.write(probe, b"probe")
        self._calls[name] = _call_on(name, inspect)


def _fault(call: ray.ObjectRef) -> str:
    try:
        return ray.get(call, timeout=0)
    except ray.exceptions.RayError as error:
        return f"did not answer ({str(error).strip().splitlines()[-1]})"


def clear_scratch(run: str) -> None:
    """Remove each node's copies of the store's arrays."""
    calls = [_call_on(name, lambda: Scratch(run).remove()) for name in _live_nodes()]
    ray.wait(calls, num_returns=len(calls), timeout=4)
