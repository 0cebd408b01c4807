"""The Tune trial that runs one step. Actors are reused, so each worker imports torch once."""

import math
import pickle
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import ray
from ray import tune

from adaptation.keys import Step
from orchestrator.execution.ray.nodes import node_name
from orchestrator.execution.retries import TrialOutcome
from orchestrator.store.attempt import Paused
from orchestrator.store.location import Location
from orchestrator.store.outages import expect_answers
from orchestrator.store.store import Damaged, Store
from orchestrator.worker.diagnosis import diagnose
from orchestrator.worker.scratch import Scratch

WORK, REPORT = "_work", "_report"  # The keys of our own entries in a config and in a result.
_REPORT_SECONDS = 1  # Epochs that end within this time are reported together.
Epoch = dict[str, float]


class WorkerSettings(NamedTuple):
    """What all the workers of one run of a sweep have in common."""

    location: Location
    run: str
    checkpoint_seconds: int
    validates_epochs: bool


class Report(NamedTuple):
    """What a trial has to tell: the `epochs` since its last report, of `total` if that is known.

    The last report of a step has its `outcome`. That of a worker's first trial says why it has
    `no_gpu`, if it was granted one that it cannot use.
    """

    epochs: tuple[Epoch, ...] = ()
    total: int | None = None
    outcome: TrialOutcome | None = None
    no_gpu: str | None = None


def work_entry(step: Step, pause_at: float) -> dict[str, bytes]:
    """Return what a trial's config needs to run a step, which pauses at a Unix time."""
    return {WORK: ray.cloudpickle.dumps((step, pause_at))}


class StepTrial(tune.Trainable):
    """A trial that runs the step in its config's `work_entry`. Without one, it starts the worker.

    Tune asks for one result at a time, so the step runs in a thread while `step` reports on it.
    """

    def setup(self, config: dict[str, Any], settings: WorkerSettings) -> None:
        expect_answers(settings.location.address)
        self._settings, self._node = settings, str(node_name())
        self._thread, self._has_step = ThreadPoolExecutor(1), False
        self._scratch = Scratch(settings.run)
        self._scratch.hold()
        # A worker ends by being killed, so no library could remove its own temporary files.
        tempfile.tempdir = str(self._scratch.folder)
        self._no_gpu = self._thread.submit(self.prepare, config["cpu"]).result()

    def prepare(self, cpus: float) -> str | None:
        """Import and set up all that steps need. Returns why a granted GPU is of no use, if so."""
        import torch

        import orchestrator.worker.run_step  # noqa: F401
        from adaptation.devices import why_no_cuda
        from orchestrator.worker.workspace import Workspace

        torch.set_num_threads(max(int(cpus), 1))
        granted = bool(ray.get_gpu_ids())  # A trial that was granted no GPU still sees them all.
        no_gpu = why_no_cuda() if granted else None
        location, _, _, validates_epochs = self._settings
        device = torch.device("cuda" if granted and not no_gpu else "cpu")
        self._workspace = Workspace(Store(location), self._scratch.folder, device, validates_epochs)
        return no_gpu

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._history: list[Epoch] = []
        self._total: int | None = None
        self._reported, self._has_step = 0, True
        self._running = self._thread.submit(self._outcome_of, new_config.pop(WORK))
        return True

    def step(self) -> dict[str, Any]:
        if not self._has_step:
            return {"done": True, REPORT: Report(no_gpu=self._no_gpu)}
        while not (ended := bool(wait([self._running], _REPORT_SECONDS).done)):
            if len(self._history) > self._reported:
                break
        epochs = tuple(self._history[self._reported :])
        self._reported += len(epochs)
        report = Report(epochs, self._total, self._running.result() if ended else None)
        return {"done": ended, REPORT: report, **(self._history[-1] if self._history else {})}

    def perform(self, step: Step, pause_at: float) -> dict[str, Any]:
        """Run a step, and return its result."""
        import torch

        from orchestrator.worker.run_step import run_step

        self._scratch.hold()
        seconds = self._settings.checkpoint_seconds
        record = run_step(step, self._workspace, self._node, seconds, pause_at, self._epoch_ended)
        torch.cuda.empty_cache()  # Other trials share the GPU.
        return record.result

    def _epoch_ended(self, history: list[Epoch], epochs: int) -> None:
        self._history, self._total = list(map(self._shown, history)), epochs

    def _shown(self, epoch: Epoch) -> Epoch:
        """Return an epoch's metrics. A refit trains on its validation images, so it shows none."""
        hidden = [name for name in epoch if name.startswith("val_") and self.config.get("refit")]
        return epoch | dict.fromkeys(hidden, math.nan)

    def _outcome_of(self, work: bytes) -> TrialOutcome:
        try:
            result = self.perform(*pickle.loads(work))
        except Paused:
            return TrialOutcome("paused", node=self._node)
        except Damaged as damaged:
            return TrialOutcome("damaged", damaged.key, self._node)
        except Exception:
            error = traceback.format_exc()
            return TrialOutcome(diagnose(error).kind, error, self._node)
        if "val_accuracy" in result:
            *earlier, last = result["history"] or [{"epoch": 0}]
            final = {name: result[name] for name in ("val_accuracy", "val_loss")}
            self._history = list(map(self._shown, [*earlier, last | final]))
        return TrialOutcome("recorded", node=self._node)
