"""Fine-tuning: training the encoder and the head together."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PositiveInt

from adaptation.augment.augmentations import Augmentation
from adaptation.methods.method import Choice, Method, Setup
from adaptation.methods.model_step import Adapted, Materials, Model
from adaptation.models.backbones import Backbone
from adaptation.settings import AtLeastOne, BatchNorm, BatchSize, Optimisation, Rates, Training
from adaptation.steps import TRAINING_COST, Images, Network

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from adaptation.models.network import Classifier
    from adaptation.training.loop import Checkpoint, Examples, History


class FineTuning(Method, Optimisation):
    name = "FT"
    follows = (None, "LP")
    insertion = "ft"
    searched: ClassVar = {"lr": float, "batchnorm": str}

    epochs: PositiveInt = 5
    batch_size: BatchSize = 64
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
        return FineTune(
            network=setup.network,
            train=setup.train,
            validation=setup.validation,
            training=self.at(choice["lr"]),
            seed=setup.seed,
            batchnorm=choice["batchnorm"],
            probe=setup.previous,
            augmentation=setup.augmentation,
        )


@dataclass(frozen=True, eq=False)
class FineTune(Model):
    """Train everything, from `probe` or from a random head."""

    kind = "finetune"
    changes_backbone = True
    backpropagates = True

    network: Network
    train: Images
    validation: Images
    training: Training
    seed: int
    batchnorm: BatchNorm | None
    probe: Model | None = None
    augmentation: Augmentation | None = None

    @property
    def cost(self) -> float:
        return TRAINING_COST * self.train.count * self.training.epochs + self.validation.count

    @property
    def batch(self) -> int:
        return min(self.training.batch_size, self.train.count)

    @property
    def legs(self) -> int:
        return self.training.epochs

    def fit(self, space: Materials, checkpoint: Checkpoint) -> tuple[Adapted, History]:
        from adaptation.models.network import Classifier

        if self.probe:
            model = self.probe.whole(space)
        else:
            encoder = deepcopy(space.encoder(self.network))
            model = Classifier(encoder, self.random_head(space, self.seed))
        history = fine_tune(
            model,
            space.examples(self.train),
            self.training,
            seed=self.seed,
            batchnorm=self.batchnorm,
            augmentation=self.augmentation,
            checkpoint=checkpoint,
        )
        return Adapted(model.head, model.encoder), history


def fine_tune(
    model: Classifier,
    images: Examples,
    settings: Training,
    *,
    seed: int,
    batchnorm: BatchNorm | None = None,
    augmentation: Augmentation | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train `model` in place. Frozen BatchNorm keeps its statistics but learns scale and shift."""
    from torch.nn.functional import cross_entropy

    from adaptation.models.network import batchnorms
    from adaptation.training.loop import class_weights, train

    device = model.encoder.device
    images, weights = images.resident(device), class_weights(images, settings, device)
    model.train()
    for module in batchnorms(model):
        module.train(batchnorm != "frozen")

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = images.batch(rows, device)
        if augmentation:
            inputs, targets = augmentation(inputs, targets, rng)
        return cross_entropy(model(inputs), targets, weights)

    return train(model, loss, len(images), settings, seed=seed, stage="ft", checkpoint=checkpoint)
