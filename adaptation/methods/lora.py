"""LoRA (Hu et al. 2022): training low-rank changes to the weights, and the head."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from adaptation.methods.ft import FineTune, Tuning
from adaptation.methods.method import Params, StageInputs
from adaptation.settings import Rates

if TYPE_CHECKING:
    from torch import nn

    from adaptation.models.network import Classifier


class LowRankAdaptation(Tuning):
    """The method LoRA. Each update is scaled by `alpha / rank`, and `alpha` defaults to `rank`."""

    name = "LoRA"
    model_in_words = "{}, fine-tuned with LoRA"
    searched: ClassVar = {"lr": float}

    rank: PositiveInt = 8
    alpha: PositiveFloat | None = None
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: Rates = (3e-4, 1e-3, 3e-3)

    def step(self, inputs: StageInputs, params: Params) -> TuneAdapters:
        alpha = float(self.alpha or self.rank)
        return TuneAdapters(**self.common_fields(inputs, params), rank=self.rank, alpha=alpha)


@dataclass(frozen=True, eq=False, kw_only=True)
class TuneAdapters(FineTune):
    """The step that trains LoRA adapters.

    In the restored model they are merged into the weights.
    """

    kind = "lora"

    rank: int
    alpha: float

    @property
    def stored_fraction(self) -> float:
        return self.rank / 500

    @contextmanager
    def trainable(self, model: Classifier) -> Iterator[nn.Module]:
        from adaptation.models.adapters import adapters

        with adapters(model.encoder, self.rank, self.alpha, self.seed) as added:
            yield model.with_head(added)
