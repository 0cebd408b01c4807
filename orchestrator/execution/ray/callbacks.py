"""Showing the trials that train a model, and no others, to the user's own Tune callbacks."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune

from adaptation.errors import InputError
from orchestrator.execution.ray.trial import Report
from orchestrator.store.location import Location

_COPY_SECONDS = 10


def folder_name(trial: Any) -> str:
    """Return the name of a trial's folder, which TensorBoard shows as the name of its run."""
    return re.sub(r"[^\w.+=()-]", "_", str(trial), flags=re.ASCII)[:150] + f"_{trial.trial_id}"


class UserCallbacks:
    """Calls the user's callbacks as Tune would, with one result for each epoch.

    Loggers write into a trial's own folder, which is temporary. So its files are copied to
    `trials/` in the output.
    """

    def __init__(self, callbacks: Sequence[Any], location: Location) -> None:
        for callback in callbacks:
            if not isinstance(callback, tune.Callback):
                raise InputError(
                    f"callbacks: {callback!r} is not an instance of ray.tune.Callback."
                )
        self._callbacks, self._location = callbacks, location
        self._trials: list[Any] = []
        self._epochs: dict[Any, int] = {}  # The count so far, of each running trial.
        self._copied: dict[Path, tuple[int, int]] = {}
        self._iteration, self._copy_due = 0, 0.0

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def setup(self, **info: Any) -> None:
        for callback in self._callbacks:
            callback.setup(**info)

    def step_began(self, iteration: int) -> None:
        self._iteration = iteration
        self._call("on_step_begin")

    def step_ended(self) -> None:
        self._call("on_step_end")
        if time.monotonic() >= self._copy_due:
            for trial in self._epochs:
                self._copy_files(trial)
            self._copy_due = time.monotonic() + _COPY_SECONDS

    def started(self, trial: Any) -> None:
        self._trials.append(trial)
        self._epochs[trial] = 0
        self._call("on_trial_start", trial=trial)

    def reported(self, trial: Any, result: dict[str, Any], report: Report) -> None:
        for epoch in report.epochs if trial in self._epochs else ():
            self._epochs[trial] += 1
            done = result["done"] and epoch is report.epochs[-1]
            own = epoch | {"training_iteration": self._epochs[trial], "done": done}
            self._call("on_trial_result", trial=trial, result=result | own)

    def ended(self, trial: Any, failed: bool) -> bool:
        """Report a trial's end, and return whether it is one that the callbacks see."""
        if self._epochs.pop(trial, None) is None:
            return False
        self._call("on_trial_error" if failed else "on_trial_complete", trial=trial)
        self._copy_files(trial)
        return True

    def experiment_ended(self) -> None:
        for trial in list(self._epochs):
            self.ended(trial, failed=False)
        for callback in self._callbacks:
            callback.on_experiment_end(trials=self._trials)
        for trial in self._trials:
            self._copy_files(trial)

    def _call(self, hook: str, **info: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(iteration=self._iteration, trials=self._trials, **info)

    def _copy_files(self, trial: Any) -> None:
        folder = Path(trial.local_path)
        for file in filter(Path.is_file, folder.rglob("*")):
            with suppress(FileNotFoundError):  # A logger's own temporary file.
                stat = file.stat()
                state = stat.st_mtime_ns, stat.st_size
                if self._copied.get(file) != state:
                    name = file.relative_to(folder.parent).as_posix()
                    self._location.write(f"trials/{name}", file.read_bytes())
                    self._copied[file] = state
