"""A step that makes a model: how it trains, what it keeps, and how that is restored."""

from __future__ import annotations

import typing
from abc import ABC, abstractmethod
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from adaptation.keys import Step
from adaptation.steps import Features, Images, Network, Subgroups, Weights

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import nn

    from adaptation.models.network import Classifier, Encoder
    from adaptation.training.loop import Checkpoint, Examples, History


class Adapted(NamedTuple):
    """A head, and the encoder under it unless that is the pretrained one.

    `trained` has the tensors from which its step can make it again, if those are not all of them.
    """

    head: nn.Linear
    encoder: Encoder | None = None
    trained: nn.Module | None = None


class Materials(typing.Protocol):
    """What a worker gives a step to work with. `scratch` is a folder for temporary files."""

    device: torch.device
    scratch: Path

    def examples(self, step: Images | Features) -> Examples:
        """A set's pixels or its features, with its labels."""

    def cells(self, images: Images, subgroups: Subgroups | None) -> np.ndarray:
        """For each image, a number that those of its class and subgroup share."""

    def encoder(self, network: Network) -> Encoder:
        """The pretrained encoder. It is shared between steps: copy it before training it."""

    def blank_encoder(self, network: Network) -> Encoder:
        """The caller's own, with any weights, for a step's stored tensors to fill."""

    def load(self, step: Model, into: nn.Module) -> None:
        """Fill a module with the tensors that a finished step kept."""


class Model(Step, ABC):
    """A model that changes the backbone is judged on `validation` images; another on features."""

    if TYPE_CHECKING:  # A kind has each as a field or as a property.

        @property
        def network(self) -> Network: ...
        @property
        def train(self) -> Images: ...
        @property
        def validation(self) -> Images | Features: ...

    @property
    @abstractmethod
    def changes_backbone(self) -> bool:
        """Whether its features differ from the pretrained ones, by this stage or an earlier."""

    @property
    def through(self) -> Weights | None:
        return self.network.weights if self.changes_backbone else None

    @property
    def validation_subgroups(self) -> Subgroups | None:
        """Those by which a search for the best worst cell judges it."""
        return None

    @property
    def kept_share(self) -> float:
        """Roughly what the store keeps, as a share of the backbone's bytes."""
        return float(self.changes_backbone)

    @property
    def pretrained_features(self) -> Features:
        """Of its training images, before any adaptation."""
        return Features(self.network, self.train)

    @property
    def restored_from(self) -> tuple[Step, ...]:
        """The other steps whose files it may need to be made `whole`. A kind may name fewer."""
        earlier = [step for step in self.inputs if isinstance(step, Model)]
        return self.network.weights, *earlier, *(s for each in earlier for s in each.restored_from)

    def pass_cost(self, count: int) -> float:
        """Of giving that many images' logits. A head on stored features costs little."""
        return count if self.changes_backbone else count / 40

    @abstractmethod
    def fit(self, space: Materials, checkpoint: Checkpoint) -> tuple[Adapted, History]:
        """Train the model. Raises Diverged if its numbers stop being finite."""

    def kept(self, adapted: Adapted) -> nn.Module:
        """What the store keeps. A step that keeps less than it changed also overrides `restore`."""
        from adaptation.models.network import Classifier

        if adapted.trained:
            return adapted.trained
        return Classifier(adapted.encoder, adapted.head) if adapted.encoder else adapted.head

    def restore(self, space: Materials) -> Adapted:
        """The finished step's model, the caller's own to change."""
        encoder = self.encoder_to_fill(space) if self.changes_backbone else None
        adapted = Adapted(self.random_head(space, seed=0), encoder)
        space.load(self, into=self.kept(adapted))
        return adapted

    def encoder_to_fill(self, space: Materials) -> Encoder:
        if self.network.weights in self.restored_from:
            return deepcopy(space.encoder(self.network))
        return space.blank_encoder(self.network)

    def random_head(self, space: Materials, seed: int) -> nn.Linear:
        from adaptation.models.network import new_head

        features = self.network.weights.backbone.features
        return new_head(features, len(self.train.classes), seed).to(space.device)

    def whole(self, space: Materials) -> Classifier:
        """The restored model with an encoder of its own, whether or not the step changed it."""
        from adaptation.models.network import Classifier

        head, encoder, _ = self.restore(space)
        return Classifier(encoder or deepcopy(space.encoder(self.network)), head)
