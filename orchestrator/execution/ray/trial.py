"""The Tune trial that runs one step. Actors are reused, so each worker imports torch once."""

import pickle
import time
import traceback
from typing import Any

import ray
from ray import tune

from orchestrator.execution.ray.nodes import node_name
from orchestrator.execution.retries import TrialOutcome
from orchestrator.store.attempt import Paused
from orchestrator.store.location import Location
from orchestrator.store.store import Damaged, Store
from orchestrator.worker.diagnosis import diagnose
from orchestrator.worker.scratch import Scratch


class StepTrial(tune.Trainable):
    """A trial whose config has the `cpu`, `gpu` and `memory` to request, and the work to do.

    That is either a pickled `step` with its `pause_at`, or `poll_seconds` for a keep-alive trial,
    which sleeps in such intervals until it is stopped.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        bundle = {"CPU": config["cpu"], "GPU": config["gpu"], "memory": config["memory"]}
        return tune.PlacementGroupFactory([bundle])

    def setup(
        self, config: dict[str, Any], location: Location, run: str, checkpoint_seconds: int
    ) -> None:
        import torch

        import orchestrator.worker.run_step  # noqa: F401  (So that a warm worker has all it needs.)
        from adaptation.devices import why_no_cuda
        from orchestrator.worker.workspace import Workspace

        torch.set_num_threads(max(int(config["cpu"]), 1))
        granted = bool(ray.get_gpu_ids())  # A trial that was granted no GPU still sees them all.
        self._no_gpu = why_no_cuda() if granted else None
        torch.backends.cudnn.benchmark = cuda = granted and not self._no_gpu
        self._scratch, device = Scratch(run), torch.device("cuda" if cuda else "cpu")
        self._scratch.hold()
        self._workspace = Workspace(Store(location), self._scratch.folder, device)
        self._checkpoint_seconds, self._broken = checkpoint_seconds, False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        import torch

        if self._broken:  # Tune replaces the actor of a trial that raises.
            raise RuntimeError("After an error on its GPU, this worker cannot go on.")
        if "poll_seconds" in self.config:
            time.sleep(self.config["poll_seconds"])
            return {"no_gpu": self._no_gpu}
        outcome = self._perform()
        self._broken = outcome.kind in ("device", "gpu memory")
        if not self._broken:
            torch.cuda.empty_cache()  # Other trials share the GPU.
        return {"done": not self._broken, "outcome": tuple(outcome)}

    def _perform(self) -> TrialOutcome:
        from orchestrator.worker.run_step import run_step

        step, node = pickle.loads(self.config["step"]), node_name()
        try:
            self._scratch.hold()
            run_step(step, self._workspace, node, self._checkpoint_seconds, self.config["pause_at"])
        except Paused:
            return TrialOutcome("paused", node=node)
        except Damaged as damaged:
            return TrialOutcome("damaged", damaged.key, node)
        except Exception:
            error = traceback.format_exc()
            return TrialOutcome(diagnose(error).kind, error, node)
        return TrialOutcome("recorded", node=node)
