"""Fine-tuning: training the encoder and the head together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, PositiveInt

from adaptation.augment.augmentations import Augmentation
from adaptation.keys import Step
from adaptation.methods.method import Method, Params, StageInputs
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.models.backbones import Backbone
from adaptation.settings import AtLeastOne, BatchNorm, BatchSize, Optimisation, Rates, Training
from adaptation.steps import TRAINING_COST, LabelledSet, Network

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from adaptation.models.network import Classifier
    from adaptation.training.loop import Checkpoint, Examples, History, Validator

# Training on fewer images is not worth loading a model and saving a checkpoint.
_IMAGES_PER_INTERVAL = 1000


class Tuning(Method, Optimisation):
    """The base class of the methods that train some or all of the backbone."""

    follows = (None, "LP")
    insertion = "ft"

    epochs: PositiveInt = 5
    batch_size: BatchSize = 64
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1

    def common_fields(self, inputs: StageInputs, params: Params) -> dict[str, Any]:
        """Return the fields that every `FineTune` step has."""
        return {
            "network": inputs.network,
            "train": inputs.train,
            "validation": inputs.validation,
            "training": self.at(params["lr"]),
            "seed": inputs.seed,
            "batchnorm": params.get("batchnorm"),
            "probe": inputs.previous,
            "augmentation": inputs.augmentation,
            "layer_decay": self.layer_decay,
        }


class FineTuning(Tuning):
    """The method FT, which trains every weight."""

    name = "FT"
    model_in_words = "{}, fine-tuned"
    searched: ClassVar = {"lr": float, "batchnorm": str}

    lr: Rates = (1e-4, 1e-3, 1e-2)
    batchnorm: AtLeastOne[BatchNorm] = ("train", "frozen")

    def search_space(self, backbone: Backbone | None) -> dict[str, tuple[Any, ...]]:
        has_none = backbone is not None and not backbone.has_batchnorm
        return {"lr": self.lr, "batchnorm": (None,) if has_none else self.batchnorm}

    def family_defaults(self, backbone: Backbone) -> dict[str, Any]:
        """Return AdamW's settings for a backbone without BatchNorm, unless the sweep gives its own.

        Transformers and ConvNeXts train badly with SGD (Kumar et al. 2024). Vision transformers
        also get warm-up and layer-wise decay, which let them take higher rates.
        """
        if backbone.has_batchnorm or self.model_fields_set & {"optimizer", "lr"}:
            return {}
        if not backbone.has_fixed_size:
            return {"optimizer": "adamw", "lr": (1e-5, 3e-5, 1e-4)}
        own = {"optimizer": "adamw", "lr": (3e-5, 1e-4, 3e-4), "warmup": 0.1, "layer_decay": 0.75}
        return {key: value for key, value in own.items() if key not in self.model_fields_set}

    def step(self, inputs: StageInputs, params: Params) -> FineTune:
        return FineTune(**self.common_fields(inputs, params))


@dataclass(frozen=True, eq=False)
class FineTune(ModelStep):
    """The step that trains the backbone and the head, from `probe` or from a random head.

    With `stop_after`, it ends after that many epochs of its schedule.
    """

    kind = "finetune"
    changes_backbone = True
    backpropagates = True
    freezes_first_blocks: ClassVar[bool] = False
    omitted_from_key: ClassVar = {"layer_decay": 1, "stop_after": None}

    network: Network
    train: LabelledSet
    validation: LabelledSet
    training: Training
    seed: int
    batchnorm: BatchNorm | None
    probe: ModelStep | None = None
    augmentation: Augmentation | None = None
    layer_decay: float = 1
    stop_after: int | None = None

    @property
    def epochs(self) -> int:
        return self.stop_after or self.training.epochs

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.train.count * self.epochs + self.validation.count

    @property
    def training_batch_size(self) -> int:
        return min(self.training.batch_size, self.train.count)

    @property
    def checkpoint_intervals(self) -> int:
        return self.epochs * math.ceil(self.train.count / _IMAGES_PER_INTERVAL)

    @property
    def restored_from(self) -> tuple[Step, ...]:
        trains_everything = type(self).trainable is FineTune.trainable
        return () if trains_everything else (self.network.weights,)

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        from adaptation.models.network import Classifier

        if self.probe:
            model = self.probe.restore_classifier(workspace)
        else:
            encoder = deepcopy(workspace.encoder(self.network))
            model = Classifier(encoder, self.random_head(workspace, self.seed))
        with self.trainable(model) as trained, TemporaryDirectory(dir=workspace.scratch) as folder:
            history = fine_tune(
                model,
                workspace.examples(self.train),
                self.training,
                seed=self.seed,
                batchnorm=self.batchnorm,
                augmentation=self.augmentation,
                layer_decay=self.layer_decay,
                trained=trained,
                checkpoint=checkpoint,
                validate=workspace.validator(self, TrainedModel(model.head, model.encoder)),
                stop_after=self.stop_after,
                cache=Path(folder) if self.freezes_first_blocks else None,
            )
        return TrainedModel(model.head, model.encoder, trained), history

    def restore(self, workspace: StepWorkspace) -> TrainedModel:
        from adaptation.models.network import Classifier

        model = Classifier(self.encoder_to_fill(workspace), self.random_head(workspace, seed=0))
        with self.trainable(model) as trained:
            workspace.load(self, into=trained)
        return TrainedModel(model.head, model.encoder, trained)

    @contextmanager
    def trainable(self, model: Classifier) -> Iterator[nn.Module]:
        """Yield the module to train, checkpoint and store.

        The rest keeps its pretrained weights.
        """
        yield model


def fine_tune(
    model: Classifier,
    images: Examples,
    settings: Training,
    *,
    seed: int,
    batchnorm: BatchNorm | None = None,
    augmentation: Augmentation | None = None,
    layer_decay: float = 1,
    trained: nn.Module | None = None,
    checkpoint: Checkpoint | None = None,
    validate: Validator = dict,
    stop_after: int | None = None,
    cache: Path | None = None,
) -> History:
    """Train `model` in place, or only those of its tensors that are in `trained`.

    Frozen BatchNorm keeps its statistics but learns scale and shift. Without augmentation, the
    output of frozen first blocks is kept in the folder `cache`, if that is given.
    """
    from torch.nn.functional import cross_entropy

    from adaptation.models.blocks import layer_lr_scales
    from adaptation.models.frozen_blocks import cache_frozen_blocks
    from adaptation.models.network import batchnorms
    from adaptation.training.loop import class_weights, train

    device, trained = model.encoder.device, trained or model
    images, weights = images.resident(device), class_weights(images, settings.class_weights, device)
    changing = {*trained.parameters(), *trained.buffers()}
    for tensor in set(model.parameters()) - changing:
        tensor.requires_grad_(False)
    model.train()
    for module in batchnorms(model):
        module.train(batchnorm != "frozen" and changing.issuperset(module.buffers()))

    cached = None
    if cache and not augmentation:
        cached = cache_frozen_blocks(model.encoder, images, cache)

    def batch(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, ...]:
        inputs, targets = images.batch(rows, device)
        if augmentation:
            return augmentation(inputs, targets, rng)
        return (inputs, targets, cached.output(rows)) if cached else (inputs, targets)

    def loss(inputs: Tensor, targets: Tensor, *frozen_output: Tensor) -> Tensor:
        encode = cached.resume if cached else model.encoder
        return cross_entropy(model.head(encode(inputs, *frozen_output)), targets, weights)

    lr_scales = layer_lr_scales(model.encoder, layer_decay) if layer_decay < 1 else None
    return train(
        trained,
        batch,
        loss,
        len(images),
        settings,
        seed=seed,
        stage="ft",
        checkpoint=checkpoint,
        validate=validate,
        lr_scales=lr_scales,
        stop_after=stop_after,
    )
