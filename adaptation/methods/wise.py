"""Weight interpolation (WiSE-FT, Wortsman et al. 2022), which blends two stages' models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from adaptation.keys import Step
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.settings import Fraction, Settings
from adaptation.steps import Features, LabelledSet, Network

if TYPE_CHECKING:
    from torch import nn

    from adaptation.training.loop import Checkpoint, History


class Wise(Settings):
    """The settings of WiSE-FT. `weight` is the fine-tuned model's weight in the blend."""

    weight: Fraction = 0.5

    def step(self, earlier: ModelStep, later: ModelStep) -> Interpolate:
        return Interpolate(later.network, earlier, later, self.weight)


@dataclass(frozen=True, eq=False)
class Interpolate(ModelStep):
    """The step that blends the weights of `probe` and `tuned`, giving `weight` to the second."""

    kind = "interpolate"

    network: Network
    probe: ModelStep
    tuned: ModelStep
    weight: float

    @property
    def train(self) -> LabelledSet:
        return self.tuned.train

    @property
    def validation(self) -> LabelledSet | Features:
        return self.tuned.validation

    @property
    def changes_backbone(self) -> bool:
        return self.tuned.changes_backbone

    @property
    def restored_from(self) -> tuple[Step, ...]:
        return () if self.changes_backbone else (self.network.weights,)

    @property
    def cost(self) -> float:
        return 0 if isinstance(self.validation, Features) else self.validation.count

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        model = self.probe.restore_classifier(workspace)
        interpolate(model, self.tuned.restore_classifier(workspace), self.weight)
        return TrainedModel(model.head, model.encoder if self.changes_backbone else None), []


def interpolate(model: nn.Module, towards: nn.Module, weight: float) -> None:
    """Move `model` in place, BatchNorm statistics included: 0 keeps it and 1 gives `towards`."""
    other = towards.state_dict()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(other[name], weight)
