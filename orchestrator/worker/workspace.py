"""A worker's view of the store: verified inputs as arrays, tensors and models."""

import uuid
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load
from torch import Tensor, nn

from adaptation.images.sharded import ShardedImages, gather
from adaptation.inference.anomaly_scores import Distances
from adaptation.keys import Step
from adaptation.methods.model_step import ModelStep, TrainedModel
from adaptation.models.backbones import WEIGHTS_FILE
from adaptation.models.network import Encoder, EnsembleEncoder
from adaptation.steps import Features, Folds, ImageSet, LabelledSet, Network, Subgroups, Subset
from adaptation.training.loop import Diverged, Examples, Validator
from evaluation.metrics.calibration import log_losses
from orchestrator.planning.steps import Reference
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged, Store

DISTANCES_FILE = "distances.safetensors"


def model_file(step: ModelStep) -> str:
    return "model.safetensors" if step.changes_backbone else "head.safetensors"


def validation_metrics(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    return {
        "val_accuracy": float(np.mean(logits.argmax(axis=1) == labels)),
        "val_loss": float(log_losses(labels, logits.astype(float)).mean()),
    }


class Workspace:
    """Reads steps' inputs from the store.

    Arrays are copied to `scratch` once, and memory-mapped. Unless it `validates_epochs`, a model is
    validated only when its training ends, which is quicker.
    """

    def __init__(
        self, store: Store, scratch: Path, device: torch.device, validates_epochs: bool = False
    ) -> None:
        self.store, self.scratch, self.device = store, scratch, device
        self._validates_epochs = validates_epochs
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
        if isinstance(step, Subset):
            return self.array(step.images, name)[self.rows(step)]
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

    def folds_of(self, images: ImageSet, folds: Folds) -> np.ndarray:
        """Return the fold of each image of a set, or -1 for an image that is in none."""
        known = pd.Series(self.array(folds, "folds"), self.array(folds, "units"))
        return known.reindex(self.array(images, "units"), fill_value=-1).to_numpy()

    def rows(self, step: ImageSet) -> np.ndarray | slice:
        """Return an index of a subset's images within its whole set, or of all of any other set."""
        if not isinstance(step, Subset):
            return slice(None)
        return np.isin(self.folds_of(step.images, step.folds), (step.fold, -1)) == step.held_out

    def _positions(self, step: ImageSet) -> np.ndarray:
        """Return where each image of a set is in the concatenation of its `pixel_steps`."""
        if isinstance(step, Subset):
            return self._positions(step.images)[self.rows(step)]
        if step in step.pixel_steps:
            return np.arange(step.count)
        ids = np.concatenate([self.array(shard, "ids") for shard in step.pixel_steps])
        known, firsts = np.unique(ids, return_index=True)
        return firsts[np.searchsorted(known, self.array(step, "ids"))]

    def images(self, step: ImageSet) -> ShardedImages:
        shards = [self.array(shard, "images") for shard in step.pixel_steps]
        return ShardedImages(shards, self._positions(step))

    def features(self, step: Features) -> Tensor:
        positions, columns = self._positions(step.images), []
        for network in step.network.members:
            shards = [self.array(part, "features") for part in Features(network, step.images).parts]
            columns.append(gather(shards, positions))
        return torch.from_numpy(columns[0] if len(columns) == 1 else np.hstack(columns))

    def examples(self, step: LabelledSet | Features) -> Examples:
        images = step.labelled if isinstance(step, Features) else step
        inputs = self.features(step) if isinstance(step, Features) else self.images(step)
        return Examples(inputs, torch.from_numpy(self.array(images, "labels")), len(images.classes))

    def subgroups(self, step: Subgroups) -> np.ndarray:
        return self.table(step, "subgroups").subgroup.to_numpy()

    def cells(self, images: ImageSet, subgroups: Subgroups | None) -> np.ndarray:
        labels = self.array(images, "labels")
        if subgroups is None:
            return labels
        return pd.Series(labels).groupby([labels, self.subgroups(subgroups)]).ngroup().to_numpy()

    def distances(self, step: Reference) -> list[Distances]:
        """Return the distances to each fold's training images, or one for a step without folds."""
        tensors = self.tensors(step, DISTANCES_FILE)
        prefixes = [f"{fold}." for fold in range(step.folds.count)] if step.folds else [""]
        each = ({key.removeprefix(prefix): t for key, t in tensors.items()} for prefix in prefixes)
        return [Distances(own).to(self.device) for own in each]

    def encoder(self, network: Network) -> Encoder:
        """Return the pretrained encoder. It is shared between steps, so copy it before training.

        Only the last one is cached, so that memory does not grow with the number of backbones.
        """
        weights, precision = network.weights, network.precision
        if weights.backbone.members:
            return EnsembleEncoder([self.encoder(member) for member in network.members])
        if (weights.key, precision) not in self._encoders:
            self._encoders.clear()
            encoder = Encoder(weights.backbone, precision)
            encoder.body.load_state_dict(self.tensors(weights, WEIGHTS_FILE))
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
        into.load_state_dict(self.tensors(step, model_file(step)))

    def validator(self, step: ModelStep, adapted: TrainedModel) -> Validator:
        if not self._validates_epochs:
            return dict
        held_out = self.examples(step.validation)

        @torch.no_grad()
        def validate() -> dict[str, float]:
            head, encoder, _ = adapted.frozen()  # A copy, so that training is not disturbed.
            features = encoder.extract(held_out.inputs) if encoder else held_out.inputs[:]
            logits = head(features.to(self.device)).cpu().numpy()
            return validation_metrics(held_out.labels.numpy(), logits)

        return validate

    def table(self, step: Step, name: str) -> pd.DataFrame:
        return self.store.table(self.record(step), name)

    def tensors(self, step: Step, name: str) -> dict[str, Tensor]:
        return load(self.store.read(self.record(step), name))
