"""Every use of Ray's private API. Check each before raising the bound on Ray's version.

Ray is imported inside the functions, since `connection` must set its environment variables first.
"""

import importlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any


def reread_environment() -> None:
    """Make Ray read its environment variables and its token again. It reads each only once."""
    importlib.reload(importlib.import_module("ray._private.ray_constants"))
    importlib.import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


def cpu_quota() -> int:
    """Return the number of CPUs by Ray's own count, which knows a container's quota."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


def init_options(memory: int, folder: Path) -> dict[str, Any]:
    """Return the arguments of `ray.init` that set a node's bytes of memory and its own folder."""
    return {"_memory": memory, "_temp_dir": str(folder)}


def job_config() -> Any:
    """Return a JobConfig that gives workers only the driver's import path.

    Ray would add the working folder, where a user's file could shadow any module.
    """
    from ray.job_config import JobConfig

    class Job(JobConfig):
        def _serialize(self) -> bytes:
            ours = set(map(os.path.realpath, sys.path))
            self._py_driver_sys_path[:] = filter(ours.__contains__, self._py_driver_sys_path)
            return super()._serialize()

    return Job()


@contextmanager
def never_waiting_for_trials() -> Iterator[None]:
    """Keep Tune's loop turning while it has no trial, as when a sweep waits for its first node.

    It would ask the searcher alone for ten minutes, and notice neither idle workers nor Ctrl-C.
    """
    from ray.tune.execution.tune_controller import TuneController

    original = TuneController._update_trial_queue

    def update(controller: Any, blocking: bool = False) -> bool:
        if not (added := original(controller)) and blocking:
            time.sleep(0.1)
            # After a minute, Tune would warn about its first trial, and fail for lack of one.
            controller._insufficient_resources_manager._no_running_trials_since = -1
        return added

    TuneController._update_trial_queue = update
    try:
        yield
    finally:
        TuneController._update_trial_queue = original


@contextmanager
def trainable_cached() -> Iterator[None]:
    """Make Tune fetch the trials' class once. It would ask the head six times for each trial."""
    from ray.tune.registry import _global_registry as registry

    registry.contains, registry.get = cache(registry.contains), cache(registry.get)
    try:
        yield
    finally:
        del registry.contains, registry.get


class TuneControl:
    """Makes a running Tune keep idle workers and forget finished trials. It takes its controller.

    Tune reuses a worker for a trial with an equal request, so each worker has a request of its own.
    By itself, Tune would end an idle worker as soon as a trial with another request was waiting.
    """

    def __init__(self, wrapped_controller: Any) -> None:
        from ray.exceptions import RayActorError, RayTaskError
        from ray.tune.progress_reporter import TrialProgressCallback

        self._controller = controller = wrapped_controller._tune_controller
        controller._actor_cache._may_keep_one = False
        # This callback prints nothing for us, but holds on to every trial.
        callbacks = controller._callbacks._callbacks
        callbacks[:] = [each for each in callbacks if not isinstance(each, TrialProgressCallback)]
        report_failure = controller._actor_manager._actor_task_failed

        def task_failed(tracked_actor_task: Any, exception: Exception) -> None:
            # Any other cause, such as a kill by Ray's memory monitor, would end all the trials.
            if not isinstance(exception, RayActorError | RayTaskError):
                exception = RayActorError(error_msg=str(exception))
            report_failure(tracked_actor_task, exception)

        controller._actor_manager._actor_task_failed = task_failed

    def keep_worker(self, request: Any) -> None:
        self._controller._actor_cache.increase_max(request)

    def release_worker(self, request: Any) -> None:
        """Have Tune end the worker with this request as soon as it is idle."""
        self._controller._actor_cache.decrease_max(request)

    def cancel(self, trial: Any) -> None:
        self._controller.stop_trial(trial)

    def forget(self, trial: Any) -> None:
        """Drop a trial that has ended. Tune would keep each in memory, and save all at the end."""
        controller = self._controller
        controller._trials.remove(trial)
        for name in ("live", "stopped", "failed", "staged", "resetting"):
            getattr(controller, f"_{name}_trials").discard(trial)
        controller._trials_to_cache.discard(trial)
