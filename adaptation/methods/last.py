"""Partial fine-tuning: training the last blocks and the head (after Lee et al. 2023)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from adaptation.methods.ft import FineTune, FineTuning
from adaptation.methods.method import Params, StageInputs
from adaptation.models.backbones import Backbone
from adaptation.settings import Rates

if TYPE_CHECKING:
    from torch import nn

    from adaptation.models.network import Classifier


class LastBlocks(FineTuning):
    """The method Last, which trains the head and the last `blocks`: by default, a third of them."""

    name = "Last"
    model_in_words = "{}, with its last blocks fine-tuned"

    blocks: PositiveInt | None = None
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: Rates = (1e-5, 1e-4, 1e-3)

    def family_defaults(self, backbone: Backbone) -> dict[str, Any]:
        """Return lower rates for a backbone of fixed size, as 1e-3 destroys a ViT's features."""
        stated = self.model_fields_set & {"optimizer", "lr"}
        return {"lr": (1e-5, 3e-5, 1e-4)} if backbone.has_fixed_size and not stated else {}

    def step(self, inputs: StageInputs, params: Params) -> TuneLast:
        return TuneLast(**self.common_fields(inputs, params), blocks=self.blocks)


@dataclass(frozen=True, eq=False)
class TuneLast(FineTune):
    """The step that trains the last blocks. The stem counts as part of the first block."""

    kind = "last"
    freezes_first_blocks = True

    blocks: int | None = None

    @property
    def cost(self) -> float:
        return (0.55 if self.augmentation else 0.4) * super().cost

    @property
    def stored_fraction(self) -> float:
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
