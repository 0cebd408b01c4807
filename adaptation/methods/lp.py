"""Linear probing: training a head on the features of a frozen encoder."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Discriminator, PositiveInt, Tag

from adaptation.augment.augmentations import Augmentation
from adaptation.methods.method import Choice, Method, Setup
from adaptation.methods.model_step import Adapted, Materials, Model
from adaptation.settings import BatchSize, Optimisation, Rates, Training, Vat
from adaptation.steps import Features, Images, Network, Weights

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

    from adaptation.augment.views import ViewBank
    from adaptation.training.loop import Checkpoint, Examples, History

Views = Annotated[
    Annotated[PositiveInt, Tag("<count>")] | Annotated[Literal["all"], Tag("<all>")],
    Discriminator(lambda given: "<all>" if str(given).isalpha() else "<count>"),
]

# What is random in a head stays in it along directions that no training image has, where a shifted
# image may lie. A head that starts from zeros has none of that.
Start = Literal["random", "zeros"]


class LinearProbing(Method, Optimisation):
    name = "LP"
    follows = (None,)
    insertion = "lp"
    modifiers = ("vat",)
    searched: ClassVar = {"lr": float}

    epochs: PositiveInt = 100
    batch_size: BatchSize = 256
    lr: Rates = (0.003, 0.03, 0.3, 3.0, 30.0)
    views: Views = 20
    init: Start = "random"

    def step(self, setup: Setup, choice: Choice) -> Probe:
        network, train = setup.network, setup.train
        validation = Features(network, setup.validation)
        shared = network, train, validation, self.at(choice["lr"]), setup.seed
        if setup.augmentation is None:
            return Probe(
                *shared, features=Features(network, train), vat=setup.modifier, init=self.init
            )
        views = self.epochs if self.views == "all" else min(self.views, self.epochs)
        return Probe(*shared, augmentation=setup.augmentation, views=views, init=self.init)


@dataclass(frozen=True, eq=False)
class Probe(Model):
    """Train a head: on `features` if plain or with VAT, and on `views` if augmented."""

    kind = "probe"
    changes_backbone = False
    implied: ClassVar = {"init": "random"}

    network: Network
    train: Images
    validation: Features
    training: Training
    seed: int
    features: Features | None = None
    vat: Vat | None = None
    augmentation: Augmentation | None = None
    views: int = 0
    init: Start = "random"

    @property
    def cost(self) -> float:
        return self.train.count * (self.views + self.training.epochs / 400)

    @property
    def through(self) -> Weights | None:
        return self.network.weights if self.augmentation else None

    def fit(self, space: Materials, checkpoint: Checkpoint) -> tuple[Adapted, History]:
        from adaptation.augment.views import ViewBank

        head, settings = self.random_head(space, self.seed), self.training
        if self.init == "zeros":
            for tensor in head.parameters():
                tensor.detach().zero_()
        examples = space.examples(self.features or self.train)
        if self.augmentation is None:
            history = probe(
                head, examples, settings, seed=self.seed, vat=self.vat, checkpoint=checkpoint
            )
            return Adapted(head), history
        with tempfile.TemporaryDirectory(dir=space.scratch) as spool:
            bank = ViewBank(
                space.encoder(self.network).frozen(),
                examples,
                self.augmentation,
                views=self.views,
                epochs=settings.epochs,
                seed=self.seed,
                spool=Path(spool),
            )
            return Adapted(head), probe_views(head, bank, settings, checkpoint)


def probe(
    head: nn.Linear,
    features: Examples,
    settings: Training,
    *,
    seed: int,
    vat: Vat | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train `head` in place on cached features."""
    from torch.nn.functional import cross_entropy

    from adaptation.training.loop import class_weights, train
    from adaptation.training.vat import divergence, perturbation

    device = head.weight.device
    mean_norm = features.inputs.norm(dim=1).mean().item()
    features, weights = features.resident(device), class_weights(features, settings, device)

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = features.batch(rows, device)
        total = cross_entropy(head(inputs), targets, weights)
        if vat:
            step = perturbation(head, inputs, vat.radius * mean_norm, vat.iterations)
            total = total + vat.weight * divergence(head, inputs, step)
        return total

    return train(head, loss, len(features), settings, seed=seed, stage="lp", checkpoint=checkpoint)


def probe_views(
    head: nn.Linear, bank: ViewBank, settings: Training, checkpoint: Checkpoint | None = None
) -> History:
    """Train `head` in place on augmented views."""
    from torch.nn.functional import cross_entropy

    from adaptation.training.loop import class_weights, train

    weights = class_weights(bank.images, settings, head.weight.device)

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = bank.batch(epoch, rows)
        return cross_entropy(head(inputs), targets, weights)

    count = len(bank.images)
    return train(head, loss, count, settings, seed=bank.seed, stage="lp", checkpoint=checkpoint)
