"""One Tuner for the whole graph, with a Searcher that asks the worker pool for each trial."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.execution.ray.connection import Connection
from orchestrator.execution.ray.internals import every_death_reported
from orchestrator.execution.ray.trial import StepTrial
from orchestrator.execution.retries import TrialOutcome
from orchestrator.execution.worker_pool import WorkerPool
from orchestrator.store.location import Location
from orchestrator.worker.diagnosis import LOST, NO_MEMORY, diagnose

_NO_LIMIT = 10**6  # The worker pool limits concurrency itself.


class _Unsaved:
    """A mixin that pickles as a bare object, as Tune saves its parts for a restore we never use."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()


class _PoolSearcher(_Unsaved, Searcher):
    """Suggests the pool's next assignment. Tune asks ten times a second, so it reads no storage."""

    def __init__(self, pool: WorkerPool) -> None:
        super().__init__()
        self.pool = pool

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        dispatcher = self.pool.dispatcher
        if dispatcher.finished:
            return Searcher.FINISHED
        if (assignment := self.pool.next(trial_id)) is None:
            return None
        request = assignment.request
        config = {
            "cpu": request.cpu,
            "gpu": request.gpu,
            "memory": request.memory,
            "warm": assignment.warm,
        }
        if assignment.step is None:
            return config | {"poll_seconds": assignment.poll_seconds}
        pause_at = time.time() + dispatcher.budget.allowance(assignment.step, dispatcher.schedule)
        return config | {"step": cloudpickle.dumps(assignment.step), "pause_at": pause_at}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing.

        `_PoolCallback` reports instead, as only a callback learns why a trial died.
        """

    def save(self, checkpoint_path: str) -> None:
        """Do nothing, as the store holds all the state."""


class _ReuseScheduler(FIFOScheduler):
    """Gives a worker that falls free to the trial that was made for it.

    Tune would give it to the oldest pending trial, and discard the worker that is starting for that
    one. Among short steps, a second worker would then never come up.
    """

    _next_trial = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        if trial.config["warm"]:
            self._next_trial = trial

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        next_trial, self._next_trial = self._next_trial, None
        return next_trial


class _PoolStopper(_Unsaved, tune.Stopper):
    """Stops a keep-alive trial when there is work, and all trials when the sweep is over."""

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool

    def __call__(self, trial_id: str, result: Any) -> bool:
        return "outcome" not in result and self.pool.should_stop_idling(trial_id)

    def stop_all(self) -> bool:
        return self.pool.dispatcher.finished or self.pool.dispatcher.budget.overrun


class _PoolCallback(_Unsaved, tune.Callback):
    """Passes trial events to the pool.

    Tune swallows exceptions that are raised while it handles a trial, so events are queued until
    the end of its loop's iteration.
    """

    def __init__(
        self, pool: WorkerPool, warn: Callable[[str], None], tick: Callable[[], None]
    ) -> None:
        self.pool, self.warn, self.tick = pool, warn, tick
        self._events: list[Callable[[], None]] = []
        self._warned: set[str] = set()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._events.append(partial(self.pool.started, trial.trial_id))

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._events.append(partial(self._read, trial.trial_id, result))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._events.append(partial(self.pool.freed, trial.trial_id, "step" in trial.config))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._events.append(lambda: self.pool.lost(trial.trial_id, _death_of(trial)))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        while self._events:
            self._events.pop(0)()
        self.tick()

    def _read(self, trial: str, result: dict[str, Any]) -> None:
        if (cause := result.get("no_gpu")) and cause not in self._warned:
            self._warned.add(cause)
            self.warn(
                f"trials on {result['hostname']} were granted a GPU, but run on its CPUs: {cause}. "
                "Fix that, or set resources.gpu: 0 to use all the CPUs."
            )
        if "outcome" in result:
            self.pool.reported(trial, TrialOutcome(*result["outcome"]))


def _death_of(trial: Any) -> TrialOutcome:
    """Return the outcome of a trial whose worker died, from the error that Tune logged."""
    logged = Path(trial.error_file).read_text(errors="replace")
    detail = f"{NO_MEMORY if 'low on memory' in logged else LOST}\n{logged}"
    return TrialOutcome(diagnose(detail).kind, detail)


def run_trials(
    pool: WorkerPool,
    connection: Connection,
    location: Location,
    checkpoint_seconds: int,
    warn: Callable[[str], None],
    tick: Callable[[], None],
) -> None:
    """Run trials until no step is left, calling `tick` often. Their results go to the store."""
    fixed = {"location": location, "run": connection.run, "checkpoint_seconds": checkpoint_seconds}
    tuner = tune.Tuner(
        tune.with_parameters(StepTrial, **fixed),
        tune_config=tune.TuneConfig(
            search_alg=_PoolSearcher(pool),
            scheduler=_ReuseScheduler(),
            num_samples=-1,
            max_concurrent_trials=_NO_LIMIT,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.trial_id,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="adaptsweep",
            storage_path=str(connection.folder),
            stop=(stopper := _PoolStopper(pool)),
            callbacks=[_PoolCallback(pool, warn, tick)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            # It prints nothing at this verbosity. A notebook's default would clear the cell.
            progress_reporter=tune.CLIReporter(),
        ),
    )
    with warnings.catch_warnings(action="ignore"), every_death_reported():
        tuner.fit()
    # Tune returns as usual after a Ctrl-C that it handled.
    if not stopper.stop_all():
        raise KeyboardInterrupt
