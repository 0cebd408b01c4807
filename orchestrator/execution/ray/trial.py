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
from orchestrator.worker.scratch import scratch_folder


class StepTrial(tune.Trainable):
    """Its config holds the `cpu` and `gpu` that it asks for, and what to do with them.

    That is a pickled `step` with its `pause_at`, or the seconds of a `nap`.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpu"], "GPU": config["gpu"]}])

    def setup(self, config: dict[str, Any], location: Location, checkpoint_seconds: int) -> None:
        import torch

        from orchestrator.worker.workspace import Workspace

        torch.set_num_threads(max(int(config["cpu"]), 1))
        # A trial that was granted no GPU still sees them all.
        cuda = bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        torch.backends.cudnn.benchmark = cuda
        device = torch.device("cuda" if cuda else "cpu")
        self._space = Workspace(Store(location), scratch_folder(location), device)
        self._checkpoint_seconds = checkpoint_seconds

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        import torch

        from orchestrator.worker.perform import perform

        if "nap" in self.config:
            time.sleep(self.config["nap"])
            return {"done": True, "end": ("paused",)}
        step, node = pickle.loads(self.config["step"]), node_name()
        try:
            perform(step, self._space, node, self._checkpoint_seconds, self.config["pause_at"])
            end = TrialEnd("recorded", node=node)
        except Paused:
            end = TrialEnd("paused", node=node)
        except Damaged as damaged:
            end = TrialEnd("damaged", damaged.key, node)
        except torch.OutOfMemoryError:
            end = TrialEnd("out of memory", traceback.format_exc(), node)
        except Exception:
            end = TrialEnd("error", traceback.format_exc(), node)
        torch.cuda.empty_cache()  # Other trials share the card.
        return {"done": True, "end": tuple(end)}
