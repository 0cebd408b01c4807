"""One Tuner for the whole graph, fed by a Searcher that only asks the crew what is next."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.execution.crew import Crew
from orchestrator.execution.ray.connection import Connection
from orchestrator.execution.ray.deaths import death_of, every_death_reported
from orchestrator.execution.ray.trial import StepTrial
from orchestrator.execution.retries import TrialEnd
from orchestrator.store.location import Location

_NO_LIMIT = 10**6  # The crew keeps its own.


class _Unsaved:
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()  # Tune pickles its parts for a restore that we never ask for.


class _Turns(_Unsaved, Searcher):
    """Tune asks ten times a second, so `suggest` never touches storage."""

    def __init__(self, crew: Crew) -> None:
        super().__init__()
        self.crew = crew

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        dispatcher = self.crew.dispatcher
        if dispatcher.finished:
            return Searcher.FINISHED
        if (turn := self.crew.next(trial_id)) is None:
            return None
        share = turn.share
        config = {"cpu": share.cpu, "gpu": share.gpu, "memory": share.memory, "warm": turn.warm}
        if turn.step is None:
            return config | {"nap": turn.nap}
        pause_at = time.time() + dispatcher.budget.allowance(turn.step, dispatcher.schedule)
        return config | {"step": cloudpickle.dumps(turn.step), "pause_at": pause_at}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Watcher` reports instead, as only a callback learns why a trial died."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the only state."""


class _Handover(FIFOScheduler):
    """Gives a worker that falls free to the trial that was made for it.

    Tune would give it to the oldest, and discard the worker that is starting for that one. Among
    short steps, a second worker would then never come up.
    """

    _heir = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        if trial.config["warm"]:
            self._heir = trial

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        heir, self._heir = self._heir, None
        return heir


class _Ending(_Unsaved, tune.Stopper):
    def __init__(self, crew: Crew) -> None:
        self.crew = crew

    def __call__(self, trial_id: str, result: Any) -> bool:
        return "end" not in result and self.crew.wakes(trial_id)

    def stop_all(self) -> bool:
        return self.crew.dispatcher.finished or self.crew.dispatcher.budget.overrun


class _Watcher(_Unsaved, tune.Callback):
    """Tune swallows what is raised while it handles a trial, so news waits for its round's end."""

    def __init__(self, crew: Crew, warn: Callable[[str], None], tick: Callable[[], None]) -> None:
        self.crew, self.warn, self.tick = crew, warn, tick
        self._news: list[Callable[[], None]] = []
        self._warned: set[str] = set()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._news.append(partial(self.crew.started, trial.trial_id))

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._news.append(partial(self._read, trial.trial_id, result))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._news.append(partial(self.crew.freed, trial.trial_id, "step" in trial.config))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._news.append(lambda: self.crew.lost(trial.trial_id, death_of(trial)))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        while self._news:
            self._news.pop(0)()
        self.tick()

    def _read(self, trial: str, result: dict[str, Any]) -> None:
        if (cause := result.get("no_gpu")) and cause not in self._warned:
            self._warned.add(cause)
            self.warn(
                f"trials on {result['hostname']} were granted a GPU, but run on its CPUs: {cause}. "
                "Mend that, or set resources.gpu: 0 to use all the CPUs."
            )
        if "end" in result:
            self.crew.reported(trial, TrialEnd(*result["end"]))


def run_trials(
    crew: Crew,
    connection: Connection,
    location: Location,
    checkpoint_seconds: int,
    warn: Callable[[str], None],
    tick: Callable[[], None],
) -> None:
    """Run trials until there are no more steps. What they did is in the store, not here."""
    fixed = {"location": location, "run": connection.run, "checkpoint_seconds": checkpoint_seconds}
    tuner = tune.Tuner(
        tune.with_parameters(StepTrial, **fixed),
        tune_config=tune.TuneConfig(
            search_alg=_Turns(crew),
            scheduler=_Handover(),
            num_samples=-1,
            max_concurrent_trials=_NO_LIMIT,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.trial_id,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="adaptsweep",
            storage_path=str(connection.folder),
            stop=(ending := _Ending(crew)),
            callbacks=[_Watcher(crew, warn, tick)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            # Silent too. In a notebook, the default one would clear the cell's output.
            progress_reporter=tune.CLIReporter(),
        ),
    )
    with warnings.catch_warnings(action="ignore"), every_death_reported():
        tuner.fit()
    # Tune returns as usual after a Ctrl-C that it handled.
    if not ending.stop_all():
        raise KeyboardInterrupt
