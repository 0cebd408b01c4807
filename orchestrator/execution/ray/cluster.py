"""Keeping the worker pool in step with a cluster whose nodes come and go."""

from ray import tune
from ray.util import placement_group_table

from adaptation.errors import InputError, plural
from orchestrator.execution.ray.autoscaling import Demand
from orchestrator.execution.ray.connection import Connection
from orchestrator.execution.ray.nodes import NODE_LABEL, NodeChecks, clear_scratch, free_resources
from orchestrator.execution.resources import describe_room, require_room
from orchestrator.execution.worker_pool import Worker, WorkerPool
from orchestrator.observer import Observer
from orchestrator.store.location import Location


class Cluster:
    """Gives the pool the nodes that pass their checks, and asks an autoscaler for what it lacks."""

    def __init__(
        self, pool: WorkerPool, connection: Connection, location: Location, observer: Observer
    ) -> None:
        self.pool, self.connection, self._observer = pool, connection, observer
        self._checks, self._demand = NodeChecks(location, connection.private), Demand()

    def open(self) -> None:
        """Check the nodes that are there now. Raises InputError if the sweep cannot run on them."""
        pool, asked = self.pool, self.pool.asked
        pool.set_nodes(sizes := self._checks.first_nodes())
        if not asked.autoscale:
            require_room(pool.requests, asked, sizes.values())
        elif asked.gpu is None and not any(request.gpu for request in pool.requests):
            self._observer.warn(
                "no live node has a GPU, so autoscaling will not be asked for any. Set "
                "resources.gpu, to 0.25 say, or to 0 if CPUs are what you want."
            )
        growth = " The cluster is asked to grow for all other steps." if asked.autoscale else ""
        self._observer.started(describe_room(pool.requests) + growth)

    def close(self) -> None:
        self._demand.withdraw()
        if not self.connection.private:
            clear_scratch(self.connection.run)

    def follow(self) -> None:
        """Tell the pool of the nodes that have joined or left, and renew the demand for more."""
        if self.connection.private:
            return
        pool, before, refused = self.pool, set(self.pool.nodes), set(self._checks.refused)
        pool.set_nodes(self._checks.nodes())
        for name in sorted(pool.nodes.keys() - before):
            room = plural(len(pool.nodes[name].requests), "trial")
            self._observer.note(f"node {name} has joined, with room for {room}.")
        for name in sorted(before - pool.nodes.keys()):
            self._observer.note(f"node {name} has left.")
        for name in sorted(self._checks.refused.keys() - refused):
            if not pool.has_room:  # Others would most likely fail too, and each one costs money.
                raise InputError(self._checks.refused[name])
            self._observer.warn(f"{self._checks.refused[name]} The sweep goes on without it.")
        if pool.asked.autoscale:
            known = (name.id for name in (*pool.nodes, *self._checks.refused))
            self._demand.set(pool.shortfall(), known)

    def placement(self, worker: Worker) -> tune.PlacementGroupFactory:
        """Return Tune's request for a worker. It names the worker, and keeps it to its node."""
        return tune.PlacementGroupFactory(
            [worker.request.bundle],
            name=self._group_name(worker),
            bundle_label_selector=[{NODE_LABEL: worker.node.name.id}],
        )

    def _group_name(self, worker: Worker) -> str:
        return f"adaptsweep-{self.connection.run[:8]}-worker-{worker.number}"

    def waiting(self) -> str | None:
        """Return what resources the sweep is waiting for, or None if it is not waiting for any."""
        pool = self.pool
        if not pool.has_room and not pool.dispatcher.schedule.running:
            return f"Waiting for a node that has {pool.least_request}."
        if stalled := pool.stalled:
            placed = {
                g["name"] for g in placement_group_table().values() if g["state"] == "CREATED"
            }
            if placed.isdisjoint(map(self._group_name, stalled)):
                request, free = stalled[0].request, free_resources()
                return f"Waiting for a worker that has {request}. The nodes have {free} free."
        return None
