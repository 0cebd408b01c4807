"""Fine-tuning: training the encoder and the head together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, PositiveInt

from adaptation.augment.augmentations import Augmentation
from adaptation.keys import Step
from adaptation.methods.method import Choice, Method, Setup
from adaptation.methods.model_step import Adapted, Materials, Model
from adaptation.models.backbones import Backbone
from adaptation.settings import AtLeastOne, BatchNorm, BatchSize, Optimisation, Rates, Training
from adaptation.steps import TRAINING_COST, Images, Network

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from adaptation.models.network import Classifier
    from adaptation.training.loop import Checkpoint, Examples, History


class Tuning(Method, Optimisation):
    """What the methods that train the backbone share."""

    follows = (None, "LP")
    insertion = "ft"

    epochs: PositiveInt = 5
    batch_size: BatchSize = 64
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1

    def shared(self, setup: Setup, choice: Choice) -> dict[str, Any]:
        """The fields of a `FineTune`."""
        return {
            "network": setup.network,
            "train": setup.train,
            "validation": setup.validation,
            "training": self.at(choice["lr"]),
            "seed": setup.seed,
            "batchnorm": choice.get("batchnorm"),
            "probe": setup.previous,
            "augmentation": setup.augmentation,
            "layer_decay": self.layer_decay,
        }


class FineTuning(Tuning):
    name = "FT"
    searched: ClassVar = {"lr": float, "batchnorm": str}

    lr: Rates = (1e-4, 1e-3, 1e-2)
    batchnorm: AtLeastOne[BatchNorm] = ("train", "frozen")

    def search_space(self, backbone: Backbone | None) -> dict[str, tuple[Any, ...]]:
        has_none = backbone is not None and not backbone.has_batchnorm
        return {"lr": self.lr, "batchnorm": (None,) if has_none else self.batchnorm}

    def family_defaults(self, backbone: Backbone) -> dict[str, Any]:
        """Transformers and ConvNeXts, which lack BatchNorm, need AdamW (Kumar et al. 2024)."""
        if backbone.has_batchnorm or self.model_fields_set & {"optimizer", "lr"}:
            return {}
        return {"optimizer": "adamw", "lr": (1e-5, 3e-5, 1e-4)}

    def step(self, setup: Setup, choice: Choice) -> FineTune:
        return FineTune(**self.shared(setup, choice))


@dataclass(frozen=True, eq=False)
class FineTune(Model):
    """Train everything, from `probe` or from a random head."""

    kind = "finetune"
    changes_backbone = True
    backpropagates = True
    implied: ClassVar = {"layer_decay": 1}

    network: Network
    train: Images
    validation: Images
    training: Training
    seed: int
    batchnorm: BatchNorm | None
    probe: Model | None = None
    augmentation: Augmentation | None = None
    layer_decay: float = 1

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.train.count * self.training.epochs + self.validation.count

    @property
    def batch(self) -> int:
        return min(self.training.batch_size, self.train.count)

    @property
    def legs(self) -> int:
        return self.training.epochs

    @property
    def restored_from(self) -> tuple[Step, ...]:
        trains_everything = type(self).trainable is FineTune.trainable
        return () if trains_everything else (self.network.weights,)

    def fit(self, space: Materials, checkpoint: Checkpoint) -> tuple[Adapted, History]:
        from adaptation.models.network import Classifier

        if self.probe:
            model = self.probe.whole(space)
        else:
            encoder = deepcopy(space.encoder(self.network))
            model = Classifier(encoder, self.random_head(space, self.seed))
        with self.trainable(model) as trained:
            history = fine_tune(
                model,
                space.examples(self.train),
                self.training,
                seed=self.seed,
                batchnorm=self.batchnorm,
                augmentation=self.augmentation,
                layer_decay=self.layer_decay,
                trained=trained,
                checkpoint=checkpoint,
            )
        return Adapted(model.head, model.encoder, trained), history

    def restore(self, space: Materials) -> Adapted:
        from adaptation.models.network import Classifier

        model = Classifier(self.encoder_to_fill(space), self.random_head(space, seed=0))
        with self.trainable(model) as trained:
            space.load(self, into=trained)
        return Adapted(model.head, model.encoder, trained)

    @contextmanager
    def trainable(self, model: Classifier) -> Iterator[nn.Module]:
        """What is trained, checkpointed and stored. The rest stays as it was pretrained."""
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
) -> History:
    """Train `model` in place, or only those of its tensors that are in `trained`.

    Frozen BatchNorm keeps its statistics but learns scale and shift.
    """
    from torch.nn.functional import cross_entropy

    from adaptation.models.blocks import rate_shares
    from adaptation.models.network import batchnorms
    from adaptation.training.loop import class_weights, train

    device, trained = model.encoder.device, trained or model
    images, weights = images.resident(device), class_weights(images, settings, device)
    changing = {*trained.parameters(), *trained.buffers()}
    for tensor in set(model.parameters()) - changing:
        tensor.requires_grad_(False)
    model.train()
    for module in batchnorms(model):
        module.train(batchnorm != "frozen" and changing.issuperset(module.buffers()))

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = images.batch(rows, device)
        if augmentation:
            inputs, targets = augmentation(inputs, targets, rng)
        return cross_entropy(model(inputs), targets, weights)

    shares = rate_shares(model.encoder, layer_decay) if layer_decay < 1 else None
    return train(
        trained,
        loss,
        len(images),
        settings,
        seed=seed,
        stage="ft",
        checkpoint=checkpoint,
        shares=shares,
    )
