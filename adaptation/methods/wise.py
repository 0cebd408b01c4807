"""Weight interpolation (WiSE-FT, Wortsman et al. 2022), which blends two stages' models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from adaptation.keys import Step
from adaptation.methods.model_step import Adapted, Materials, Model
from adaptation.settings import Fraction, Settings
from adaptation.steps import Features, Images, Network

if TYPE_CHECKING:
    from torch import nn

    from adaptation.training.loop import Checkpoint, History


class Wise(Settings):
    """`weight` is the fine-tuned model's share."""

    weight: Fraction = 0.5

    def step(self, earlier: Model, later: Model) -> Interpolate:
        return Interpolate(later.network, earlier, later, self.weight)


@dataclass(frozen=True, eq=False)
class Interpolate(Model):
    """Blend a probed model with its fine-tuned successor, which gets the share `weight`."""

    kind = "interpolate"

    network: Network
    probe: Model
    tuned: Model
    weight: float

    @property
    def train(self) -> Images:
        return self.tuned.train

    @property
    def validation(self) -> Images | Features:
        return self.tuned.validation

    @property
    def changes_backbone(self) -> bool:
        return self.tuned.changes_backbone

    @property
    def restored_from(self) -> tuple[Step, ...]:
        return () if self.changes_backbone else (self.network.weights,)

    @property
    def cost(self) -> float:
        return self.validation.count if isinstance(self.validation, Images) else 0

    def fit(self, space: Materials, checkpoint: Checkpoint) -> tuple[Adapted, History]:
        model = self.probe.whole(space)
        interpolate(model, self.tuned.whole(space), self.weight)
        return Adapted(model.head, model.encoder if self.changes_backbone else None), []


def interpolate(model: nn.Module, towards: nn.Module, weight: float) -> None:
    """Move `model` in place, BatchNorm statistics included: 0 keeps it and 1 gives `towards`."""
    other = towards.state_dict()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(other[name], weight)
