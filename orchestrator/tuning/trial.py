"""The Tune trial that does one step. Its actor is reused, so torch is imported once a slot."""

import pickle
import traceback
from typing import Any

import ray
from ray import tune

from orchestrator.dispatch import Outcome
from orchestrator.installation import scratch_folder
from orchestrator.location import Location
from orchestrator.store import Damaged, Store
from orchestrator.tuning.nodes import node_name


class StepTrial(tune.Trainable):
    """Its config holds the pickled `step`, and the `cpu` and `gpu` that it asks for."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpu"], "GPU": config["gpu"]}])

    def setup(self, config: dict[str, Any], location: Location, checkpoint_seconds: int) -> None:
        import torch

        from orchestrator.workspace import Workspace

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

        from orchestrator.work import perform

        step, node = pickle.loads(self.config["step"]), node_name()
        try:
            perform(step, self._space, node, self._checkpoint_seconds)
            outcome = Outcome("recorded", node=node)
        except Damaged as damaged:
            outcome = Outcome("damaged", damaged.key, node)
        except torch.OutOfMemoryError:
            outcome = Outcome("out of memory", traceback.format_exc(), node)
        except Exception:
            outcome = Outcome("error", traceback.format_exc(), node)
        torch.cuda.empty_cache()  # Other trials share the card.
        return {"done": True, "outcome": tuple(outcome)}
