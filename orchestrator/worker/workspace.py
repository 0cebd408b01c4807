"""A worker's view of the store: verified inputs as arrays, tensors and models."""

import uuid
from copy import deepcopy
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load
from torch import Tensor, nn

from adaptation.inference.anomaly_scores import Distances
from adaptation.keys import Step
from adaptation.methods.model_step import ModelStep
from adaptation.models.network import Encoder
from adaptation.steps import Features, Images, ImageSet, Network, Subgroups
from adaptation.training.loop import Diverged, Examples
from orchestrator.planning.steps import Reference
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged, Store

DISTANCES_FILE = "distances.safetensors"


def model_file(step: ModelStep) -> str:
    return "model.safetensors" if step.changes_backbone else "head.safetensors"


class Workspace:
    """Reads steps' inputs from the store.

    Arrays are copied to `scratch` once, and memory-mapped.
    """

    def __init__(self, store: Store, scratch: Path, device: torch.device) -> None:
        self.store, self.scratch, self.device = store, scratch, device
        scratch.mkdir(parents=True, exist_ok=True)
        self._encoders: dict[tuple[str, str], Encoder] = {}

    def record(self, step: Step) -> Record:
        """Return an input's record.

        Raises Damaged if it is missing, and Diverged if it diverged.
        """
        record = self.store.record(step.key)
        if record is None or record.status == "failed":
            raise Damaged(step.key)
        if record.status == "diverged":
            raise Diverged
        return record

    def array(self, step: Step, name: str) -> np.ndarray:
        record = self.record(step)
        expected = record.files[f"{name}.npy"]
        copy = self.scratch / expected.sha256
        if not (copy.exists() and copy.stat().st_size == expected.size):
            draft = self.scratch / uuid.uuid4().hex
            try:
                with draft.open("wb") as file:
                    file.writelines(self.store.chunks(record, f"{name}.npy"))
                draft.replace(copy)
            finally:
                draft.unlink(missing_ok=True)
        return np.load(copy, "c")  # Copy-on-write, as torch wants arrays that it could write to.

    def images(self, step: ImageSet) -> Tensor:
        return torch.from_numpy(self.array(step, "images")).permute(0, 3, 1, 2)

    def features(self, step: Features) -> Tensor:
        return torch.from_numpy(self.array(step, "features"))

    def examples(self, step: Images | Features) -> Examples:
        images = cast(Images, step.images) if isinstance(step, Features) else step
        inputs = self.features(step) if isinstance(step, Features) else self.images(step)
        return Examples(inputs, torch.from_numpy(self.array(images, "labels")), len(images.classes))

    def subgroups(self, step: Subgroups) -> np.ndarray:
        return self.table(step, "subgroups").subgroup.to_numpy()

    def cells(self, images: ImageSet, subgroups: Subgroups | None) -> np.ndarray:
        labels = self.array(images, "labels")
        if subgroups is None:
            return labels
        return pd.Series(labels).groupby([labels, self.subgroups(subgroups)]).ngroup().to_numpy()

    def distances(self, step: Reference) -> Distances:
        return Distances(self._tensors(step, DISTANCES_FILE)).to(self.device)

    def encoder(self, network: Network) -> Encoder:
        """Return the pretrained encoder. It is shared between steps, so copy it before training.

        Only the last one is cached, so that memory does not grow with the number of backbones.
        """
        weights, precision = network.weights, network.precision
        if (weights.key, precision) not in self._encoders:
            self._encoders.clear()
            encoder = Encoder(weights.backbone, precision)
            encoder.body.load_state_dict(self._tensors(weights, "backbone.safetensors"))
            self._encoders[weights.key, precision] = encoder.to(self.device)
        return self._encoders[weights.key, precision]

    def blank_encoder(self, network: Network) -> Encoder:
        """Return a new encoder with arbitrary weights.

        Copying the cached one is the quickest way.
        """
        if held := self._encoders.get((network.weights.key, network.precision)):
            return deepcopy(held)
        return Encoder(network.weights.backbone, network.precision).to(self.device)

    def load(self, step: ModelStep, into: nn.Module) -> None:
        into.load_state_dict(self._tensors(step, model_file(step)))

    def table(self, step: Step, name: str) -> pd.DataFrame:
        return self.store.table(self.record(step), name)

    def _tensors(self, step: Step, name: str) -> dict[str, Tensor]:
        return load(self.store.read(self.record(step), name))
