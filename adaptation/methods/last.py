"""Partial fine-tuning: training the last blocks and the head (after Lee et al. 2023)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from adaptation.methods.ft import FineTune, FineTuning
from adaptation.methods.method import Choice, Setup
from adaptation.models.backbones import Backbone
from adaptation.settings import Rates

if TYPE_CHECKING:
    from torch import nn

    from adaptation.models.network import Classifier


class LastBlocks(FineTuning):
    """Without a number of `blocks`, the final third of them."""

    name = "Last"

    blocks: PositiveInt | None = None
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: Rates = (1e-5, 1e-4, 1e-3)

    def family_defaults(self, backbone: Backbone) -> dict[str, Any]:
        """AdamW suits every family."""
        return {}

    def step(self, setup: Setup, choice: Choice) -> TuneLast:
        return TuneLast(**self.shared(setup, choice), blocks=self.blocks)


@dataclass(frozen=True, eq=False)
class TuneLast(FineTune):
    """The stem goes with the first block, so with every block this is plain fine-tuning."""

    kind = "last"

    blocks: int | None = None

    @property
    def cost(self) -> float:
        return 0.55 * super().cost

    @property
    def kept_share(self) -> float:
        return 0.6  # The final third holds a third of a ViT, and three quarters of a ResNet.

    @contextmanager
    def trainable(self, model: Classifier) -> Iterator[nn.Module]:
        from adaptation.models.blocks import Subset, block_numbers

        numbers = block_numbers(model.encoder)
        count = max(numbers.values())
        frozen = count - (self.blocks or max(round(count / 3), 1))
        state = model.encoder.body.state_dict(keep_vars=True)
        last = {name: tensor for name, tensor in state.items() if max(numbers[name], 1) > frozen}
        yield model.with_head(Subset(last))
