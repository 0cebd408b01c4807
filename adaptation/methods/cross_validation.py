"""Cross-validating a model that needs only stored features: all its folds are one step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

from adaptation.keys import Step, distinct
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.steps import Features, Folds, Images, LabelledSet, Network

if TYPE_CHECKING:
    from torch import nn

    from adaptation.training.loop import Checkpoint, History


@dataclass(frozen=True, eq=False)
class CrossValidated(ModelStep):
    """The step that trains `models`, one for each fold of `train`, and stores their heads.

    Each image is predicted by one of them, which has not trained on it. Its history is the mean of
    theirs.
    """

    kind = "crossval"
    changes_backbone = False

    models: tuple[ModelStep, ...]
    train: Images
    folds: Folds

    @cached_property
    def inputs(self) -> tuple[Step, ...]:
        return distinct(step for model in self.models for step in model.inputs)

    @property
    def network(self) -> Network:
        return self.models[0].network

    @property
    def validation(self) -> Features:
        return self.pretrained_features

    @property
    def cost(self) -> float:
        return sum(model.cost for model in self.models)

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        from torch import nn

        fitted, histories = zip(*(model.fit(workspace, None) for model in self.models), strict=True)
        history = [
            epochs[0]
            | {
                name: sum(epoch[name] for epoch in epochs) / len(epochs)
                for name in epochs[0].keys() - {"epoch", "lr"}
            }
            for epochs in zip(*histories, strict=True)
        ]
        heads = nn.ModuleList(each.head for each in fitted)
        return TrainedModel(fitted[0].head, trained=heads), history

    def restore(self, workspace: StepWorkspace) -> TrainedModel:
        """Return the first fold's head, with the heads of all folds as `trained`."""
        from torch import nn

        heads = [self.random_head(workspace, seed=0) for _ in self.models]
        workspace.load(self, into=(trained := nn.ModuleList(heads)))
        return TrainedModel(heads[0], trained=trained)


def heads_of(adapted: TrainedModel) -> list[nn.Linear]:
    """Return the head of each fold of a cross-validated model."""
    return cast("list[nn.Linear]", list(cast("nn.ModuleList", adapted.trained)))


@dataclass(frozen=True, eq=False)
class FoldModel(ModelStep):
    """A view of one fold's model among those that `whole` stores."""

    kind = "fold"
    changes_backbone = False

    whole: CrossValidated
    fold: int

    @property
    def stored_in(self) -> tuple[Step, ...]:
        return (self.whole,)

    @property
    def network(self) -> Network:
        return self.whole.network

    @property
    def train(self) -> LabelledSet:
        return self.whole.models[self.fold].train

    @property
    def validation(self) -> LabelledSet | Features:
        return self.whole.models[self.fold].validation

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        return self.whole.models[self.fold].fit(workspace, checkpoint)

    def restore(self, workspace: StepWorkspace) -> TrainedModel:
        return TrainedModel(heads_of(self.whole.restore(workspace))[self.fold])


def stored_model(step: ModelStep) -> ModelStep:
    """Return the step that trains and stores this model."""
    return step.whole if isinstance(step, FoldModel) else step
