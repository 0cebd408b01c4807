"""One Tuner for the whole graph, with a Searcher that asks the worker pool for each trial."""

import shutil
import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from adaptation.methods.model_step import ModelStep
from orchestrator.execution.ray.callbacks import UserCallbacks, folder_name
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.ray.internals import (
    TuneControl,
    never_waiting_for_trials,
    trainable_cached,
)
from orchestrator.execution.ray.trial import (
    REPORT,
    WORK,
    Report,
    StepTrial,
    WorkerSettings,
    work_entry,
)
from orchestrator.execution.retries import TrialOutcome
from orchestrator.execution.worker_pool import Worker
from orchestrator.worker.diagnosis import LOST, NO_MEMORY, diagnose

_NO_LIMIT = 10**6  # The worker pool limits concurrency itself.
_RESIZE_SECONDS = 0.5


class _Unsaved:
    """A mixin that pickles as a bare object, as Tune saves its parts for a restore we never use."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()


@dataclass
class _Assignment:
    """What we know of a live trial. `trial` is Tune's own record of it, once Tune has made that."""

    worker: Worker
    name: str
    trains: bool = False
    trial: Any = None
    outcome: TrialOutcome | None = None


class _PoolTrials(_Unsaved, tune.Callback):
    """Turns the pool's decisions into trials, and passes the trials' events back to it.

    Tune swallows exceptions that are raised while it handles a trial, so events are queued until
    the end of its loop's iteration.
    """

    def __init__(
        self,
        cluster: Cluster,
        callbacks: UserCallbacks,
        warn: Callable[[str], None],
        tick: Callable[[], None],
    ) -> None:
        self._cluster, self._pool, self._callbacks = cluster, cluster.pool, callbacks
        self._warn, self._tick = warn, tick
        self.live: dict[str, _Assignment] = {}
        self._placements: dict[Worker, tune.PlacementGroupFactory] = {}
        self._unstarted: deque[Worker] = deque()
        self._events: deque[Callable[[], None]] = deque()
        self._control: TuneControl | None = None
        self._resize_due = 0.0
        self._resize()

    @property
    def over(self) -> bool:
        return self._pool.dispatcher.finished or self._pool.dispatcher.budget.overrun

    def next_config(self, trial_id: str) -> dict[str, Any] | None:
        """Return the config of a trial that runs a step or starts a worker, or None for now."""
        if (worker := self._pool.assign()) and (step := worker.step):
            self.live[trial_id] = assignment = _Assignment(worker, step.key)
            if not (purpose := self._pool.dispatcher.purposes.model(step)):
                return {"key": step.key}
            assignment.name, assignment.trains = purpose.name(cast(ModelStep, step)), True
            return purpose.config(cast(ModelStep, step)) | {"key": step.key}
        if not self._unstarted:
            return None
        worker = self._unstarted.popleft()
        self.live[trial_id] = _Assignment(worker, f"worker-{worker.number}")
        return {"cpu": worker.request.cpu, "gpu": worker.request.gpu}

    def added(self, controller: Any, trial: Any) -> None:
        """Direct a new trial to its worker, and give it its step. Loggers never see that entry."""
        self._control = self._control or TuneControl(controller)
        assignment, dispatcher = self.live[trial.trial_id], self._pool.dispatcher
        assignment.trial, worker = trial, assignment.worker
        if worker.step:
            pause_at = time.time() + dispatcher.budget.allowance(worker.step, dispatcher.schedule)
            trial.config |= work_entry(worker.step, pause_at)
        else:
            self._placements[worker] = self._cluster.placement(worker)
            self._control.keep_worker(self._placements[worker])
        trial.update_resources(self._placements[worker])

    def setup(self, **info: Any) -> None:
        self._callbacks.setup(**info)

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._callbacks.step_began(iteration)

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        trial.config.pop(WORK, None)
        if self._callbacks and self.live[trial.trial_id].trains:
            self._events.append(partial(self._callbacks.started, trial))

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._events.append(partial(self._read, trial, result, result.pop(REPORT)))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._events.append(partial(self._end, trial, died=False))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._events.append(partial(self._end, trial, died=True))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        while self._events:
            self._events.popleft()()
        if time.monotonic() >= self._resize_due and not self.over:
            began = time.monotonic()
            self._resize()
            spent = time.monotonic() - began
            self._resize_due = time.monotonic() + min(max(_RESIZE_SECONDS, 20 * spent), 5)
        self._tick()
        self._callbacks.step_ended()

    def _resize(self) -> None:
        self._cluster.follow()
        for worker in self._pool.shrink():
            self._release(worker)
        self._unstarted += self._pool.grow()

    def _release(self, worker: Worker) -> None:
        if worker in self._unstarted:
            self._unstarted.remove(worker)
            return
        assert self._control
        self._control.release_worker(self._placements.pop(worker))
        for trial_id in [key for key, each in self.live.items() if each.worker is worker]:
            self._control.cancel(self.live.pop(trial_id).trial)

    def _read(self, trial: Any, result: dict[str, Any], report: Report) -> None:
        assignment = self.live[trial.trial_id]
        assignment.outcome = report.outcome
        if report.no_gpu:
            self._warn(
                f"trials on {result['hostname']} were granted a GPU, but run on its CPUs: "
                f"{report.no_gpu}. Fix that, or set resources.gpu: 0 to use all the CPUs."
            )
        if report.epochs and report.total:
            last = report.epochs[-1]
            epoch = f"epoch {last['epoch'] + 1} of {report.total}, loss {last['loss']:.3f}"
            assignment.worker.progress = epoch
        self._callbacks.reported(trial, result, report)

    def _end(self, trial: Any, died: bool) -> None:
        failed = died
        if assignment := self.live.pop(trial.trial_id, None):
            worker, outcome = assignment.worker, assignment.outcome
            if died:
                self._cluster.follow()  # Its whole node may have gone.
                self._pool.lost(worker, _death_of(trial))
                self._release(worker)
            else:
                self._pool.finished(worker, outcome)
                failed = outcome is not None and outcome.kind not in ("recorded", "paused")
        if not self._callbacks.ended(trial, failed):
            shutil.rmtree(trial.local_path, ignore_errors=True)
        assert self._control
        self._control.forget(trial)


def _death_of(trial: Any) -> TrialOutcome:
    """Return the outcome of a trial whose worker died, from the error that Tune logged."""
    logged = Path(trial.error_file).read_text(errors="replace")
    detail = f"{NO_MEMORY if 'low on memory' in logged else LOST}\n{logged}"
    return TrialOutcome(diagnose(detail).kind, detail)


class _PoolSearcher(_Unsaved, Searcher):
    """Suggests the pool's next trial."""

    def __init__(self, trials: _PoolTrials) -> None:
        super().__init__()
        self._trials = trials

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        return Searcher.FINISHED if self._trials.over else self._trials.next_config(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, as only a callback learns why a trial died."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing, as the store holds all the state."""


class _PoolScheduler(_Unsaved, FIFOScheduler):
    """Completes each new trial before Tune starts it. The pool has already chosen the order."""

    def __init__(self, trials: _PoolTrials) -> None:
        super().__init__()
        self._trials = trials

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._trials.added(tune_controller, trial)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        return None


class _PoolStopper(_Unsaved, tune.Stopper):
    """Stops all trials when the sweep is over."""

    def __init__(self, trials: _PoolTrials) -> None:
        self._trials = trials

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._trials.over


def run_trials(
    cluster: Cluster,
    settings: WorkerSettings,
    callbacks: UserCallbacks,
    warn: Callable[[str], None],
    tick: Callable[[], None],
) -> None:
    """Run trials until no step is left, calling `tick` often. Their results go to the store."""
    trials = _PoolTrials(cluster, callbacks, warn, tick)
    tuner = tune.Tuner(
        tune.with_parameters(StepTrial, settings=settings),
        tune_config=tune.TuneConfig(
            search_alg=_PoolSearcher(trials),
            scheduler=_PoolScheduler(trials),
            num_samples=-1,
            max_concurrent_trials=_NO_LIMIT,
            reuse_actors=True,
            trial_name_creator=lambda trial: trials.live[trial.trial_id].name,
            trial_dirname_creator=folder_name,
        ),
        run_config=tune.RunConfig(
            name="adaptsweep",
            storage_path=str(cluster.connection.folder),
            stop=_PoolStopper(trials),
            callbacks=[trials],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            # It prints nothing at this verbosity. A notebook's default would clear the cell.
            progress_reporter=tune.CLIReporter(),
        ),
    )
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            never_waiting_for_trials(),
            trainable_cached(),
        ):
            tuner.fit()
    finally:
        callbacks.experiment_ended()
    # Tune returns as usual after a Ctrl-C that it handled.
    if not trials.over:
        raise KeyboardInterrupt
