"""The convex probe: a logistic regression on stored features, anchored on the class names.

If the backbone has a text tower, a multiple of its zero-shot head is added to the fitted one. That
head has seen none of the training images, and so holds where new images differ from them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from adaptation.keys import FieldGroup, Step
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.settings import ClassWeights
from adaptation.steps import Features, LabelledSet, Network, TextWeights

if TYPE_CHECKING:
    from torch import Tensor

    from adaptation.training.logistic import LogisticRegression
    from adaptation.training.loop import Checkpoint, History

_FIT_COST = 1 / 40  # Of one fit, for each image.


def prompts_for(classes: Sequence[str], descriptions: Mapping[str, str]) -> tuple[str, ...]:
    """Return the text for each class: its description, or else a sentence with its name."""
    return tuple(
        descriptions.get(name, f"a photo of a {name.replace('_', ' ')}.") for name in classes
    )


@dataclass(frozen=True, eq=False)
class ZeroShot(Step):
    """The step that stores a head for image features of unit length, from a text for each class."""

    kind = "text"

    tower: TextWeights
    prompts: tuple[str, ...]

    @property
    def cost(self) -> float:
        return len(self.prompts)


@dataclass(frozen=True)
class ProbeData(FieldGroup):
    """What a convex probe is fitted on and validated on."""

    train: Features
    validation: Features
    class_weights: ClassWeights
    zero_shot: ZeroShot | None

    def regression(self, workspace: StepWorkspace) -> LogisticRegression:
        from adaptation.training.logistic import LogisticRegression
        from adaptation.training.loop import class_weights

        examples, device = workspace.examples(self.train), workspace.device
        weights = class_weights(examples, self.class_weights, device)
        features, labels = examples.inputs[:].to(device), examples.labels.to(device)
        return LogisticRegression(features, labels, examples.classes, weights)

    def text_head(self, workspace: StepWorkspace) -> Tensor | None:
        """Return the weight of the zero-shot head, or None if there is no text tower.

        CLIP divides each embedding by its own length. Dividing by the training images' mean length
        changes no prediction of this head, and keeps it linear.
        """
        if not self.zero_shot:
            return None
        tensors = workspace.tensors(self.zero_shot, "head.safetensors")
        embeddings = workspace.examples(self.train).inputs[:] @ tensors["projection"]
        return (tensors["weight"] / embeddings.norm(dim=1).mean()).to(workspace.device)


@dataclass(frozen=True, eq=False)
class ConvexProbe(ModelStep):
    """The step that fits a logistic regression, and adds `text_weight` times the zero-shot head."""

    kind = "probe"
    changes_backbone = False

    data: ProbeData
    penalty: float
    text_weight: float | None

    @property
    def network(self) -> Network:
        return self.data.train.network

    @property
    def train(self) -> LabelledSet:
        return self.data.train.labelled

    @property
    def validation(self) -> Features:
        return self.data.validation

    @property
    def cost(self) -> float:
        return _FIT_COST * self.train.count

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        weight, bias, loss = self.data.regression(workspace).fit(self.penalty)
        if self.text_weight and (text := self.data.text_head(workspace)) is not None:
            weight = weight + self.text_weight * text
        head = self.random_head(workspace, seed=0)
        head.load_state_dict({"weight": weight, "bias": bias})
        return TrainedModel(head), [{"epoch": 0, "loss": loss}]


@dataclass(frozen=True, eq=False)
class ProbePath(Step):
    """The step that scores every penalty and text weight on the held-out images of all `splits`."""

    kind = "path"

    splits: tuple[ProbeData, ...]
    penalties: tuple[float, ...]
    text_weights: tuple[float | None, ...]

    @property
    def cost(self) -> float:
        images = sum(split.train.images.count for split in self.splits)
        return _FIT_COST * images * len(self.penalties)
