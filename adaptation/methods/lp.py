"""Linear probing: training a head on the features of a frozen encoder."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from adaptation.augment.augmentations import Augmentation
from adaptation.methods.convex_probe import ConvexProbe, ProbeData, ProbePath, ZeroShot, prompts_for
from adaptation.methods.method import Method, Params, StageInputs
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.models.backbones import Backbone
from adaptation.settings import AtLeastOne, BatchSize, Optimisation, Rates, Text, Training, Vat
from adaptation.steps import Features, LabelledSet, Network, Weights

if TYPE_CHECKING:
    from torch import Tensor, nn

    from adaptation.augment.views import ViewCache
    from adaptation.training.loop import Checkpoint, Examples, History, Validator

Views = Annotated[
    Annotated[PositiveInt, Tag("<count>")] | Annotated[Literal["all"], Tag("<all>")],
    Discriminator(lambda given: "<all>" if str(given).isalpha() else "<count>"),
]

# Training changes a head only within the span of the training features. Outside it, where shifted
# images may lie, a random head stays random, and one that starts from zeros stays zero.
Start = Literal["random", "zeros"]
_SETTINGS_OF = {
    "convex": {"penalty", "text_weight", "descriptions"},
    "sgd": {*Optimisation.model_fields, "lr", "init"} - {"class_weights"},
}


class LinearProbing(Method, Optimisation):
    """The method LP, which trains a linear head on the frozen backbone's features.

    The `solver` "convex" fits a logistic regression. "sgd" trains by epochs, as the paper does. It
    is the default if only its own settings are given, and always serves augmentations and VAT.
    """

    name = "LP"
    model_in_words = "a linear probe on {}"
    follows = (None,)
    insertion = "lp"
    modifiers = ("vat",)
    searched: ClassVar = {"lr": float, "penalty": float, "text_weight": float}

    solver: Literal["convex", "sgd"] = "convex"
    penalty: AtLeastOne[PositiveFloat] = (0.1, 0.3, 1.0, 3.0, 1e1, 3e1, 1e2, 3e2, 1e3, 3e3)
    text_weight: AtLeastOne[NonNegativeFloat] = (0.0, 0.25, 0.5, 1.0)
    descriptions: dict[str, Text] = Field(default_factory=dict)
    epochs: PositiveInt = 100
    batch_size: BatchSize = 256
    lr: Rates = (0.001, 0.003, 0.01, 0.03, 0.1)
    views: Views = 20
    init: Start = "zeros"

    @model_validator(mode="before")
    @classmethod
    def _solver_of_settings(cls, given: Any) -> Any:
        stated = given.keys() if isinstance(given, dict) else set()
        solver = next((name for name, own in _SETTINGS_OF.items() if stated & own), None)
        return {"solver": solver} | given if solver else given

    def for_additions(self) -> Self:
        return self if self.solver == "sgd" else self.model_copy(update={"solver": "sgd"})

    def search_space(self, backbone: Backbone | None) -> dict[str, tuple[Any, ...]]:
        if self.solver == "sgd":
            return {"lr": self.lr}
        return {"penalty": self.penalty, "text_weight": self.text_weight}

    def path(self, splits: Sequence[StageInputs]) -> ProbePath | None:
        if self.solver == "sgd":
            return None
        data = tuple(self._data(inputs, any(self.text_weight)) for inputs in splits)
        return ProbePath(data, self.penalty, self.text_weight if data[0].zero_shot else (None,))

    def _data(self, inputs: StageInputs, anchored: bool) -> ProbeData:
        network, zero_shot = inputs.network, None
        if anchored and inputs.text_tower:
            prompts = prompts_for(inputs.train.classes, self.descriptions)
            zero_shot = ZeroShot(inputs.text_tower, prompts)
        sets = Features(network, inputs.train), Features(network, inputs.validation)
        return ProbeData(*sets, self.class_weights, zero_shot)

    def step(self, inputs: StageInputs, params: Params) -> ModelStep:
        if self.solver == "convex":
            text_weight = params["text_weight"] or None
            data = self._data(inputs, anchored=bool(text_weight))
            return ConvexProbe(data, params["penalty"], text_weight)
        network, train = inputs.network, inputs.train
        validation = Features(network, inputs.validation)
        shared = network, train, validation, self.at(params["lr"]), inputs.seed
        if inputs.augmentation is None:
            return Probe(
                *shared, features=Features(network, train), vat=inputs.modifier, init=self.init
            )
        views = self.epochs if self.views == "all" else min(self.views, self.epochs)
        return Probe(*shared, augmentation=inputs.augmentation, views=views, init=self.init)


@dataclass(frozen=True, eq=False)
class Probe(ModelStep):
    """The step that trains a linear head: on stored `features`, or on `views` augmented views."""

    kind = "probe"
    changes_backbone = False
    omitted_from_key: ClassVar = {"init": "random"}

    network: Network
    train: LabelledSet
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
    def weights_used(self) -> Weights | None:
        return self.network.weights if self.augmentation else None

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        from adaptation.augment.views import ViewCache

        head, settings = self.random_head(workspace, self.seed), self.training
        if self.init == "zeros":
            for tensor in head.parameters():
                tensor.detach().zero_()
        examples = workspace.examples(self.features or self.train)
        validate = workspace.validator(self, TrainedModel(head))
        if self.augmentation is None:
            history = probe(
                head,
                examples,
                settings,
                seed=self.seed,
                vat=self.vat,
                checkpoint=checkpoint,
                validate=validate,
            )
            return TrainedModel(head), history
        with tempfile.TemporaryDirectory(dir=workspace.scratch) as folder:
            cache = ViewCache(
                workspace.encoder(self.network).frozen(),
                examples,
                self.augmentation,
                views=self.views,
                epochs=settings.epochs,
                seed=self.seed,
                folder=Path(folder),
            )
            return TrainedModel(head), probe_views(head, cache, settings, checkpoint, validate)


def probe(
    head: nn.Linear,
    features: Examples,
    settings: Training,
    *,
    seed: int,
    vat: Vat | None = None,
    checkpoint: Checkpoint | None = None,
    validate: Validator = dict,
) -> History:
    """Train `head` in place on cached features."""
    from torch.nn.functional import cross_entropy

    from adaptation.training.loop import class_weights, train
    from adaptation.training.vat import divergence, perturbation

    device = head.weight.device
    mean_norm = features.inputs[:].norm(dim=1).mean().item()
    features, weights = (
        features.resident(device),
        class_weights(features, settings.class_weights, device),
    )

    def loss(inputs: Tensor, targets: Tensor) -> Tensor:
        total = cross_entropy(head(inputs), targets, weights)
        if vat:
            step = perturbation(head, inputs, vat.radius * mean_norm, vat.iterations)
            total = total + vat.weight * divergence(head, inputs, step)
        return total

    return train(
        head,
        lambda epoch, rows, rng: features.batch(rows, device),
        loss,
        len(features),
        settings,
        seed=seed,
        stage="lp",
        checkpoint=checkpoint,
        validate=validate,
    )


def probe_views(
    head: nn.Linear,
    cache: ViewCache,
    settings: Training,
    checkpoint: Checkpoint | None = None,
    validate: Validator = dict,
) -> History:
    """Train `head` in place on augmented views."""
    from torch.nn.functional import cross_entropy

    from adaptation.training.loop import class_weights, train

    weights = class_weights(cache.images, settings.class_weights, head.weight.device)
    return train(
        head,
        lambda epoch, rows, rng: cache.batch(epoch, rows),
        lambda inputs, targets: cross_entropy(head(inputs), targets, weights),
        len(cache.images),
        settings,
        seed=cache.seed,
        stage="lp",
        checkpoint=checkpoint,
        validate=validate,
    )
