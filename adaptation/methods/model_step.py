"""The interface of a step that trains a model: how it trains, what it stores, and restoring it."""

from __future__ import annotations

import typing
from abc import ABC, abstractmethod
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from adaptation.keys import Step
from adaptation.steps import Features, LabelledSet, Network, Subgroups, Weights

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import nn

    from adaptation.models.network import Classifier, Encoder
    from adaptation.training.loop import Checkpoint, Examples, History, Validator


class TrainedModel(NamedTuple):
    """A head, with its encoder unless that is the pretrained one.

    If only some tensors were trained, `trained` holds them, and they are all that is stored.
    """

    head: nn.Linear
    encoder: Encoder | None = None
    trained: nn.Module | None = None

    def frozen(self) -> TrainedModel:
        """Return the model with its encoder, if it has one, optimised for inference."""
        return TrainedModel(self.head, self.encoder.frozen()) if self.encoder else self


class StepWorkspace(typing.Protocol):
    """A step's access to its inputs on a worker. `scratch` is a folder for temporary files."""

    device: torch.device
    scratch: Path

    def examples(self, step: LabelledSet | Features) -> Examples:
        """Return a set's pixels or its features, with its labels."""

    def cells(self, images: LabelledSet, subgroups: Subgroups | None) -> np.ndarray:
        """Return each image's cell: a number that all images of its class and subgroup share."""

    def encoder(self, network: Network) -> Encoder:
        """Return the pretrained encoder. It is shared between steps, so copy it before training."""

    def blank_encoder(self, network: Network) -> Encoder:
        """Return a new encoder with arbitrary weights, to load a step's stored tensors into."""

    def tensors(self, step: Step, name: str) -> dict[str, torch.Tensor]:
        """Return the tensors in one of a finished step's files."""

    def load(self, step: ModelStep, into: nn.Module) -> None:
        """Load the tensors that a finished step stored into a module."""

    def validator(self, step: ModelStep, adapted: TrainedModel) -> Validator:
        """Return a function that scores a model in training on the step's validation images."""


class ModelStep(Step, ABC):
    """A step that trains a model.

    Its `validation` is a set of images if it changes the backbone, and else that set's features.
    """

    if TYPE_CHECKING:  # A kind has each as a field or as a property.

        @property
        def network(self) -> Network: ...
        @property
        def train(self) -> LabelledSet: ...
        @property
        def validation(self) -> LabelledSet | Features: ...

    @property
    @abstractmethod
    def changes_backbone(self) -> bool:
        """Whether this stage or an earlier one changes the backbone's weights."""

    @property
    def weights_used(self) -> Weights | None:
        return self.network.weights if self.changes_backbone else None

    @property
    def validation_subgroups(self) -> Subgroups | None:
        """The subgroups of `validation`, for a search by worst-group accuracy."""
        return None

    @property
    def stored_fraction(self) -> float:
        """Roughly how much it stores, as a fraction of the backbone's bytes."""
        return float(self.changes_backbone)

    @property
    def pretrained_features(self) -> Features:
        """The step that stores the pretrained backbone's features of its training images."""
        return Features(self.network, self.train)

    @property
    def restored_from(self) -> tuple[Step, ...]:
        """The other steps whose files `restore_classifier` may read. A subclass may list fewer."""
        earlier = [step for step in self.inputs if isinstance(step, ModelStep)]
        behind = (step for each in earlier for step in each.restored_from)
        return *self.network.weights.stored_in, *earlier, *behind

    def pass_cost(self, count: int) -> float:
        """Return the cost of predicting `count` images, which is small for a head on features."""
        return count if self.changes_backbone else count / 40

    @abstractmethod
    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        """Train the model, and return it with its history. Raises Diverged on a non-finite loss."""

    def module_to_store(self, adapted: TrainedModel) -> nn.Module:
        """Return the module to store.

        A step that stores less than it changed overrides `restore`.
        """
        from adaptation.models.network import Classifier

        if adapted.trained:
            return adapted.trained
        return Classifier(adapted.encoder, adapted.head) if adapted.encoder else adapted.head

    def restore(self, workspace: StepWorkspace) -> TrainedModel:
        """Return the finished step's model, as a copy that the caller may change."""
        encoder = self.encoder_to_fill(workspace) if self.changes_backbone else None
        adapted = TrainedModel(self.random_head(workspace, seed=0), encoder)
        workspace.load(self, into=self.module_to_store(adapted))
        return adapted

    def encoder_to_fill(self, workspace: StepWorkspace) -> Encoder:
        if self.network.weights in self.restored_from:
            return deepcopy(workspace.encoder(self.network))
        return workspace.blank_encoder(self.network)

    def random_head(self, workspace: StepWorkspace, seed: int) -> nn.Linear:
        from adaptation.models.network import new_head

        features = self.network.weights.backbone.features
        return new_head(features, len(self.train.classes), seed).to(workspace.device)

    def restore_classifier(self, workspace: StepWorkspace) -> Classifier:
        """Return the finished step's model, with a copy of the pretrained encoder if need be."""
        from adaptation.models.network import Classifier

        head, encoder, _ = self.restore(workspace)
        return Classifier(encoder or deepcopy(workspace.encoder(self.network)), head)
