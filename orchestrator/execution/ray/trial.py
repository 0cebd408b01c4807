"""The Tune trial that does one step. Its actor is reused, so torch is imported once a slot."""

import pickle
import time
import traceback
from typing import Any

import ray
from ray import tune

from orchestrator.execution.ray.nodes import node_name
from orchestrator.execution.retries import TrialEnd
from orchestrator.store.attempt import Paused
from orchestrator.store.location import Location
from orchestrator.store.store import Damaged, Store
from orchestrator.worker.faults import diagnose
from orchestrator.worker.scratch import Scratch


class StepTrial(tune.Trainable):
    """Its config holds the `cpu`, `gpu` and `memory` that it asks for, and what to do with them.

    That is a pickled `step` with its `pause_at`, or to `nap` for so many seconds until it is woken.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        bundle = {"CPU": config["cpu"], "GPU": config["gpu"], "memory": config["memory"]}
        return tune.PlacementGroupFactory([bundle])

    def setup(
        self, config: dict[str, Any], location: Location, run: str, checkpoint_seconds: int
    ) -> None:
        import torch

        import orchestrator.worker.perform  # noqa: F401  (So that a warm worker has all it needs.)
        from adaptation.devices import why_no_cuda
        from orchestrator.worker.workspace import Workspace

        torch.set_num_threads(max(int(config["cpu"]), 1))
        granted = bool(ray.get_gpu_ids())  # A trial that was granted no GPU still sees them all.
        self._no_gpu = why_no_cuda() if granted else None
        torch.backends.cudnn.benchmark = cuda = granted and not self._no_gpu
        self._scratch, device = Scratch(run), torch.device("cuda" if cuda else "cpu")
        self._scratch.hold()
        self._space = Workspace(Store(location), self._scratch.folder, device)
        self._checkpoint_seconds, self._spent = checkpoint_seconds, False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        import torch

        if self._spent:  # Tune replaces the actor of a trial that raises.
            raise RuntimeError("After an error on its GPU, this worker cannot go on.")
        if "nap" in self.config:
            time.sleep(self.config["nap"])
            return {"no_gpu": self._no_gpu}
        end = self._perform()
        self._spent = end.kind in ("device", "gpu memory")
        if not self._spent:
            torch.cuda.empty_cache()  # Other trials share the card.
        return {"done": not self._spent, "end": tuple(end)}

    def _perform(self) -> TrialEnd:
        from orchestrator.worker.perform import perform

        step, node = pickle.loads(self.config["step"]), node_name()
        try:
            self._scratch.hold()
            perform(step, self._space, node, self._checkpoint_seconds, self.config["pause_at"])
        except Paused:
            return TrialEnd("paused", node=node)
        except Damaged as damaged:
            return TrialEnd("damaged", damaged.key, node)
        except Exception:
            error = traceback.format_exc()
            return TrialEnd(diagnose(error).kind, error, node)
        return TrialEnd("recorded", node=node)
