"""Every use of Ray's private API. Check each before raising the bound on Ray's version.

Ray is imported inside the functions, since `connection` must set its environment variables first.
"""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
def every_death_reported() -> Iterator[None]:
    """Make Tune fail one trial, and not all, when a worker dies of a cause unknown to Tune.

    A kill by Ray's memory monitor is such a cause.
    """
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import RayActorError, RayTaskError

    original = RayActorManager._actor_task_failed

    def task_failed(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        original(manager, tracked_actor_task, exception)

    RayActorManager._actor_task_failed = task_failed
    try:
        yield
    finally:
        RayActorManager._actor_task_failed = original
