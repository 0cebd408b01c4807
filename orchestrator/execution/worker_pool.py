"""The pool of workers: when to start one, what it does next, and what resources it gets.

A worker takes seconds to import torch, so a step is only given to a warm worker that has just
fallen free. Keep-alive trials, which only sleep, start the workers and hold them between steps.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from adaptation.errors import plural, redact
from adaptation.keys import Step
from orchestrator.execution.resources import GB, MAX_PENDING, NodeSize, ResourceRequest
from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.worker.diagnosis import cause_of, diagnose

_IDLE_SECONDS = 20  # How long a worker may idle on a cluster, which others use or which may shrink.
_POLL_SECONDS, _MAX_POLL_SECONDS = 0.1, 2
_SLOW_START = 20
_FAILED_STARTS = 5


@dataclass
class Assignment:
    """What one trial does: a `step`, or else keeping its worker alive and polling for work."""

    request: ResourceRequest
    step: Step | None
    poll_seconds: float
    warm: bool  # False while its worker is starting.
    since: float  # When it was made, or when its worker became warm.
    failed_starts: int  # The pool's count when this assignment was made.


class WorkerPool:
    """Decides each trial's assignment, and raises the resource request when memory runs out.

    `sizes` returns the sizes of the live nodes. `private` says that no one else uses this Ray.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        request: ResourceRequest,
        sizes: Callable[[], list[NodeSize]],
        private: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.dispatcher, self.request = dispatcher, request
        self._sizes, self._private, self._warn = sizes, private, warn
        self.slots = request.fitting(sizes())
        graph = dispatcher.schedule.graph
        states = list(map(dispatcher.schedule.status, graph.steps | graph.provisional))
        # On a private Ray, all the workers that the sweep can use start at once, and stay.
        self._min_workers = states.count("pending") if private else 0
        self._trials: dict[str, Assignment] = {}
        self._free = False
        self._failed_starts = self._deaths = 0

    @property
    def warm(self) -> int:
        """The number of workers that have finished starting."""
        return sum(assignment.warm for assignment in self._trials.values())

    @property
    def stalled(self) -> bool:
        """Whether no worker is up, though one was asked for some time ago."""
        asked = min((assignment.since for assignment in self._trials.values()), default=math.inf)
        return not self.warm and time.monotonic() - asked > _SLOW_START

    def next(self, trial: str) -> Assignment | None:
        """Return the assignment for a new trial, or None if no trial is needed now.

        It is for the worker that has just fallen free, or else it starts another worker.
        """
        free, self._free = self._free, False
        if not (free or self._needs_worker()):
            return None
        step = self.dispatcher.start() if free and self._has_work() else None
        idle = sum(each.step is None and each.warm for each in self._trials.values())
        # Workers poll less often when many are idle.
        poll_seconds = min(_POLL_SECONDS * (1 + idle), _MAX_POLL_SECONDS)
        self._trials[trial] = Assignment(
            self.request, step, poll_seconds, free, time.monotonic(), self._failed_starts
        )
        return self._trials[trial]

    def started(self, trial: str) -> None:
        if not (assignment := self._trials[trial]).warm:
            assignment.warm, assignment.since, self._failed_starts = True, time.monotonic(), 0

    def should_stop_idling(self, trial: str) -> bool:
        """Return whether a keep-alive trial should end, for its worker to take a step or exit."""
        assignment = self._trials[trial]
        timed_out = not self._private and time.monotonic() - assignment.since > _IDLE_SECONDS
        return timed_out or assignment.request != self.request or self._has_work()

    def reported(self, trial: str, outcome: TrialOutcome) -> None:
        """Handle the outcome of a trial's step."""
        assignment = self._trials[trial]
        if outcome.kind == "gpu memory":
            larger = assignment.request.with_more_gpu()
            self._raise_request(assignment, larger, "ran out of GPU memory")
        elif outcome.kind == "memory":
            self._raise_request(assignment, self._with_more_memory(assignment), "ran out of memory")
        elif outcome.kind == "lost" and self._private:
            # Ray cannot see a batch job's limit on memory, so the kernel does the killing.
            self._deaths += 1
            if self._deaths > 1:
                event = "died again, most likely for lack of memory"
                self._raise_request(assignment, self._with_more_memory(assignment), event)
        if step := assignment.step:
            assignment.step = None
            outgrown = assignment.request != self.request
            free_retry = outgrown and outcome.kind in ("memory", "gpu memory")
            self.dispatcher.handle_outcome(step.key, outcome, free_retry)

    def freed(self, trial: str, worked: bool) -> None:
        """Note that a trial has ended, and its worker is free. If it `worked`, it ran a step."""
        wanted = worked or self._private or self._has_work()
        self._free = self._trials.pop(trial).request == self.request and wanted

    def lost(self, trial: str, outcome: TrialOutcome) -> None:
        """Note that a trial's worker has died. Raises OSError if no worker can start at all."""
        self.reported(trial, outcome)
        assignment = self._trials.pop(trial)
        # Workers that were started together and all fail count as one failed start.
        first = assignment.failed_starts == self._failed_starts
        if first and assignment.request == self.request and not assignment.warm:
            self._failed_starts += 1
            cause = f"{redact(cause_of(outcome.detail))}\n{diagnose(outcome.detail).advice}"
            if self._failed_starts >= _FAILED_STARTS and not self.warm:
                raise OSError(f"no worker can start. {cause}")
            if self._failed_starts == _FAILED_STARTS:
                self._warn(f"some workers cannot start, and the others go on. {cause}")

    def _needs_worker(self) -> bool:
        most = self.warm + MAX_PENDING if self.request.autoscale else self.slots
        if (workers := len(self._trials)) >= most:
            return False
        ready = list(islice(self.dispatcher.startable(), workers + 1))
        return workers < max(self._min_workers, len(self.dispatcher.schedule.running) + len(ready))

    def _has_work(self) -> bool:
        step = next(self.dispatcher.startable(), None)
        if step and step.exclusive and self._private and not self._failed_starts:
            return self.warm == len(self._trials)  # A starting worker would slow it.
        return step is not None

    def _with_more_memory(self, assignment: Assignment) -> ResourceRequest:
        return assignment.request.with_more_memory(self._sizes(), len(self._trials))

    def _raise_request(self, assignment: Assignment, larger: ResourceRequest, event: str) -> None:
        """Raise the resource request of later trials after one has run out of memory.

        Trials that started under an older, smaller request do not raise it again.
        """
        if assignment.request == self.request != larger:
            more_gpu = larger.gpu > self.request.gpu
            key = f"gpu: {larger.gpu:g}" if more_gpu else f"memory: {larger.memory / GB:.1f}"
            self.request, self.slots = larger, max(larger.fitting(self._sizes()), 1)
            self._warn(
                f"a worker {event}. The sweep goes on with at most {plural(self.slots, 'trial')} "
                f"at once. To begin that way next time, set resources.{key}."
            )
