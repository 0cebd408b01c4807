"""An ensemble of probes on different backbones, whose logits are averaged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from adaptation.keys import Step
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.steps import Features, LabelledSet, Network

if TYPE_CHECKING:
    from adaptation.training.loop import Checkpoint, History


@dataclass(frozen=True, eq=False)
class Ensemble(ModelStep):
    """The step that joins the heads of `members` into one head on all their features."""

    kind = "ensemble"
    changes_backbone = False

    members: tuple[ModelStep, ...]
    validation: Features

    @property
    def network(self) -> Network:
        return self.validation.network

    @property
    def train(self) -> LabelledSet:
        return self.members[0].train

    @property
    def restored_from(self) -> tuple[Step, ...]:
        return self.network.weights.stored_in

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        import torch

        heads = [member.restore(workspace).head for member in self.members]
        weight = torch.cat([each.weight for each in heads], dim=1) / len(heads)
        bias = torch.stack([each.bias for each in heads]).mean(dim=0)
        head = self.random_head(workspace, seed=0)
        head.load_state_dict({"weight": weight, "bias": bias})
        return TrainedModel(head), []
