"""Learning of every worker's death, and of its cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayTaskError

from orchestrator.execution.retries import TrialEnd
from orchestrator.worker.faults import LOST, NO_MEMORY, diagnose


@contextmanager
def every_death_reported() -> Iterator[None]:
    """Tune ends all trials on an error that it does not expect, such as the memory monitor's."""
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


def death_of(trial: Any) -> TrialEnd:
    said = Path(trial.error_file).read_text(errors="replace")
    detail = f"{NO_MEMORY if 'low on memory' in said else LOST}\n{said}"
    return TrialEnd(diagnose(detail).kind, detail)
