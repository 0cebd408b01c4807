"""The pool of workers: which to start on which node, what each does next, and when it may go.

A worker takes seconds to import torch, so it outlives its trials, and a step is only given to one
that is up and idle.
"""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from typing import Literal

from adaptation.errors import plural, redact
from adaptation.keys import Step
from orchestrator.execution.node import Node, NodeName
from orchestrator.execution.resources import (
    MemoryEstimate,
    NodeSize,
    ResourceRequest,
    stated_request,
)
from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.observer import Observer
from orchestrator.spec.sweep import Resources
from orchestrator.worker.diagnosis import cause_of, diagnose

_IDLE_SECONDS = 20  # How long a worker may idle on a cluster, which others use or which may shrink.
_SLOW_START = 20  # After this long, other programs may be holding the node's resources.
_FAILED_STARTS = 5
_MOST_ASKED = 1000  # Ray tells its autoscaler of no more pending placement groups than this.


@dataclass(eq=False)
class Worker:
    """A process that runs one trial after another. Its first trial only starts it."""

    number: int
    node: Node
    request: ResourceRequest
    failed_starts: int  # Its node's count when it was asked for.
    state: Literal["starting", "idle", "busy"] = "starting"
    since: float = field(default_factory=time.monotonic)
    step: Step | None = None
    progress: str = ""  # The last epoch that its step has reported, in words.
    broken: bool = False

    @property
    def has_gpu(self) -> bool:
        return self.request.gpu > 0

    @property
    def usable(self) -> bool:
        """Whether it may take another step. It may not once its node's workers need more."""
        return not self.broken and self.request in self.node.requests

    def has_been(self, state: str, seconds: float) -> bool:
        return self.state == state and time.monotonic() - self.since > seconds


class WorkerPool:
    """Matches steps with workers, on nodes that may come and go.

    `private` says that no one else uses this Ray. Then all the workers that the sweep can use start
    at once, and stay.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        asked: Resources,
        estimate: MemoryEstimate,
        private: bool,
        observer: Observer,
    ) -> None:
        self.dispatcher, self.asked, self._estimate = dispatcher, asked, estimate
        self._private, self._observer = private, observer
        self.nodes: dict[NodeName, Node] = {}
        self.workers: list[Worker] = []
        self._numbers = count(1)
        self._gpu_request = stated_request(asked) if asked.gpu else None

    @property
    def requests(self) -> list[ResourceRequest]:
        """The request of each worker that the nodes have room for."""
        return [request for node in self._usable_nodes() for request in node.requests]

    @property
    def has_room(self) -> bool:
        """Whether some node has room for a trial as the sweep asks for it."""
        return any(request.gpu or not self._gpu_request for request in self.requests)

    @property
    def least_request(self) -> ResourceRequest:
        """What a node must have room for, if the sweep is to go on."""
        return self._gpu_request or stated_request(self.asked)

    @property
    def stalled(self) -> list[Worker]:
        """The workers that have long been asked for, if none is at work."""
        if any(worker.state == "busy" for worker in self.workers):
            return []
        return [worker for worker in self.workers if worker.has_been("starting", _SLOW_START)]

    def set_nodes(self, sizes: Mapping[NodeName, NodeSize]) -> None:
        """Take these nodes, by name, to be all that are alive and have passed their checks."""
        for name in self.nodes.keys() - sizes.keys():
            self.nodes.pop(name).requests = []
        for name in (name for name in sizes if name not in self.nodes):
            self.nodes[name] = Node(name, sizes[name], self.asked, self._estimate)
        if self.asked.gpu is None:
            # A cluster that has had GPUs is asked for them again, if it can grow.
            known = self._gpu_request if self.asked.autoscale else None
            self._gpu_request = known or next((r for r in self.requests if r.gpu), None)

    def assign(self) -> Worker | None:
        """Start a step on an idle worker, and return that worker, or None if no step can start."""
        idle = {w.has_gpu: w for w in reversed(self.workers) if w.state == "idle" and w.usable}
        # A worker that is starting would slow a step that is timed.
        starting = (w for w in self.workers if w.state == "starting" and not w.failed_starts)
        first = next(self.dispatcher.startable(), None) if idle else None
        if not first or (first.exclusive and self._private and any(starting)):
            return None
        for has_gpu in sorted(idle, reverse=True):
            if step := self.dispatcher.start(partial(self._suits, has_gpu)):
                idle[has_gpu].state, idle[has_gpu].step = "busy", step
                return idle[has_gpu]
        return None

    def grow(self) -> list[Worker]:
        """Add the workers that the steps call for and the nodes have room for, and return them."""
        held = Counter((worker.node, worker.request) for worker in self.workers)
        slow = Counter(w.node for w in self.workers if w.has_been("starting", _SLOW_START))
        # Nodes take turns, but one that is slow to give its resources comes last.
        places = [
            (slow[node], index / room, node, request)
            for node in self._usable_nodes()
            for request, room in Counter(node.requests).items()
            for index in range(held[node, request], room)
        ]
        present = (w for w in self.workers if w.usable and not w.has_been("starting", _SLOW_START))
        wanted = self._wanted(len(self.requests) if places else 0)
        wanted.subtract(worker.has_gpu for worker in present)
        added = []
        for *_, node, request in sorted(places, key=lambda place: place[:2]):
            if wanted[request.gpu > 0] > 0:
                wanted[request.gpu > 0] -= 1
                added.append(Worker(next(self._numbers), node, request, node.failed_starts))
        self.workers += added
        return added

    def shrink(self) -> list[Worker]:
        """Remove the workers that are of no more use, and return them."""

        def spare(worker: Worker) -> bool:
            if worker.state == "starting":
                return worker.node.name not in self.nodes
            waited = not self._private and worker.has_been("idle", _IDLE_SECONDS)
            return waited or (worker.state == "idle" and not worker.usable)

        removed = list(filter(spare, self.workers))
        self.workers = [worker for worker in self.workers if worker not in removed]
        return removed

    def shortfall(self) -> Counter[ResourceRequest]:
        """Return the requests of the steps that the nodes have no room for."""
        room = Counter(request.gpu > 0 for request in self.requests)
        lacking = self._wanted(_MOST_ASKED + room.total()) - room
        plain = replace(stated_request(self.asked), gpu=0)
        return Counter(
            {self.least_request if gpu else plain: number for gpu, number in lacking.items()}
        )

    def finished(self, worker: Worker, outcome: TrialOutcome | None) -> None:
        """Handle the end of a worker's trial. Its first has no outcome."""
        if outcome:
            worker.broken = outcome.kind in ("device", "gpu memory", "gpu busy")
            self._handle(worker, outcome)
        else:
            worker.node.failed_starts = 0
        worker.state, worker.since = "idle", time.monotonic()

    def lost(self, worker: Worker, outcome: TrialOutcome) -> None:
        """Handle a worker's death. Raises OSError if no worker can start at all."""
        self._handle(worker, outcome)
        self.workers.remove(worker)
        node = worker.node
        if (
            worker.state == "starting"
            and worker.usable
            and worker.failed_starts == node.failed_starts
        ):
            node.failed_starts += 1
            if node.failed_starts == _FAILED_STARTS:
                cause = f"{redact(cause_of(outcome.detail))}\n{diagnose(outcome.detail).advice}"
                if not self.has_room:
                    raise OSError(f"no worker can start. {cause}")
                self._observer.warn(f"workers cannot start on node {node.name}. {cause}")

    def _usable_nodes(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.failed_starts < _FAILED_STARTS]

    def _suits(self, has_gpu: bool, step: Step) -> bool:
        """Return whether a step is for workers with a GPU, or for those without."""
        return has_gpu == (self._gpu_request is not None and step.uses_gpu)

    def _wanted(self, limit: int) -> Counter[bool]:
        """Count the steps that could use a worker, up to `limit` with a GPU and as many without."""
        wanted = Counter(worker.has_gpu for worker in self.workers if worker.step)
        for has_gpu in {False, self._gpu_request is not None}:
            steps = self.dispatcher.pending() if self._private else self.dispatcher.ready()
            suited = filter(partial(self._suits, has_gpu), steps)
            wanted[has_gpu] += len(list(islice(suited, limit)))
        return wanted

    def _handle(self, worker: Worker, outcome: TrialOutcome) -> None:
        if worker.node.name in self.nodes:
            self._make_room(worker, outcome)
        if step := worker.step:
            worker.step, worker.progress = None, ""
            lacked_room = outcome.kind in ("memory", "gpu memory", "gpu busy")
            outgrown = worker.request not in worker.node.requests
            self.dispatcher.handle_outcome(step.key, outcome, lacked_room and outgrown)

    def _make_room(self, worker: Worker, outcome: TrialOutcome) -> None:
        """Run fewer trials at once on a worker's node, if its failure calls for that."""
        node, request = worker.node, worker.request
        neighbours = sum(each.node is node for each in self.workers)
        node.deaths += outcome.kind == "lost"
        match outcome.kind:
            case "gpu memory":
                event, setting = (
                    "ran out of GPU memory",
                    node.give_more_gpu(request, 2 * request.gpu),
                )
            case "gpu busy":
                event, setting = "has a GPU that allows one process", node.give_more_gpu(request, 1)
            case "memory":
                event, setting = "ran out of memory", node.give_more_memory(request, neighbours)
            case "lost" if (
                node.deaths > 1
            ):  # Ray cannot see a batch job's limit, so the kernel kills.
                event = "died again, most likely for lack of memory"
                setting = node.give_more_memory(request, neighbours)
            case _:
                return
        if setting:
            self._observer.warn(
                f"a worker {event}. Its node goes on with at most "
                f"{plural(len(node.requests), 'trial')} at once. To begin that way next time, set "
                f"{setting}."
            )
