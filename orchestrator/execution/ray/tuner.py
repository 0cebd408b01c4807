"""One Tuner for the whole graph, fed by a Searcher that only asks the dispatcher what is next."""

import time
import warnings
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.search import Searcher

from orchestrator.execution.ray.connection import Connection
from orchestrator.execution.ray.nodes import node_sizes
from orchestrator.execution.ray.standby import Nap, Standby
from orchestrator.execution.ray.trial import StepTrial
from orchestrator.execution.resources import Share
from orchestrator.execution.retries import Dispatcher, TrialEnd
from orchestrator.planning.budget import Budget
from orchestrator.store.location import Location

_WAITING_SECONDS = 15


class _Steps(Searcher):
    """Tune asks ten times a second, so `suggest` never touches storage."""

    def __init__(self, dispatcher: Dispatcher, share: Share, standby: Standby) -> None:
        super().__init__()
        self.dispatcher, self.share, self.standby = dispatcher, share, standby
        self.keys: dict[str, str] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        dispatcher = self.dispatcher
        if nap := self.standby.first_nap(trial_id):
            return self._napping(nap)
        if (step := dispatcher.start()) is None:
            if dispatcher.finished:
                return Searcher.FINISHED
            return self._napping(nap) if (nap := self.standby.nap(trial_id)) else None
        self.standby.taken()
        self.keys[trial_id] = step.key
        return {
            "step": cloudpickle.dumps(step),
            "cpu": self.share.cpu,
            "gpu": dispatcher.gpu_share(step, self.share.gpu),
            "pause_at": time.time() + dispatcher.budget.allowance(step, dispatcher.schedule),
        }

    def _napping(self, nap: Nap) -> dict[str, Any]:
        return {"nap": nap.seconds, "cpu": self.share.cpu, "gpu": nap.gpu}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Watcher` reports instead, as only a callback learns why a trial died."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the only state."""


class _Watcher(tune.Callback):
    def __init__(self, steps: _Steps) -> None:
        self.steps, self.dispatcher = steps, steps.dispatcher
        self._last_start = time.monotonic()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        if key := self.steps.keys.get(trial.trial_id):
            self.dispatcher.started.add(key)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.steps.standby.freed(trial.trial_id, trial.config["gpu"])
        self._settle(trial, TrialEnd(*trial.last_result["end"]))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._settle(trial, TrialEnd("lost", f"The worker or its node died. {trial.get_error()}"))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        waiting = None
        if self.dispatcher.started or not self.dispatcher.schedule.running:
            self._last_start = time.monotonic()
        elif time.monotonic() - self._last_start > _WAITING_SECONDS:
            free = ray.available_resources()
            waiting = (
                f"Waiting for a node with {self.steps.share} free. The cluster has "
                f"{free.get('CPU', 0):g} CPU and {free.get('GPU', 0):g} GPU free."
            )
        self.dispatcher.tick(waiting)

    def _settle(self, trial: Any, end: TrialEnd) -> None:
        if key := self.steps.keys.pop(trial.trial_id, None):
            self.dispatcher.settle(key, end, trial.config["gpu"])


class _Overrun(tune.Stopper):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.budget.overrun


def run_trials(
    dispatcher: Dispatcher,
    location: Location,
    share: Share,
    checkpoint_seconds: int,
    connection: Connection,
) -> None:
    """Run trials until the dispatcher has no more. What they did is in the store, not here."""
    sizes = node_sizes()
    # On a cluster that others may use, or that may shrink, idle workers are let go.
    standby = Standby(share.fitting(sizes) if connection.private else 0, share.gpu)
    steps = _Steps(dispatcher, share, standby)
    tuner = tune.Tuner(
        tune.with_parameters(StepTrial, location=location, checkpoint_seconds=checkpoint_seconds),
        tune_config=tune.TuneConfig(
            search_alg=steps,
            num_samples=-1,
            max_concurrent_trials=share.slots(sizes),
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.trial_id,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="adaptsweep",
            storage_path=str(connection.folder),
            stop=_Overrun(dispatcher.budget),
            callbacks=[_Watcher(steps)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            # Silent too. In a notebook, the default one would clear the cell's output.
            progress_reporter=tune.CLIReporter(),
        ),
    )
    with warnings.catch_warnings(action="ignore"):
        tuner.fit()
    # Tune returns as usual after a Ctrl-C that it handled.
    if not (dispatcher.finished or dispatcher.budget.overrun):
        raise KeyboardInterrupt
