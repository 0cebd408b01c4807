"""LoRA (Hu et al. 2022): training low-rank changes to the weights, and the head."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from adaptation.methods.ft import FineTune, Tuning
from adaptation.methods.method import Choice, Setup
from adaptation.settings import Rates

if TYPE_CHECKING:
    from torch import nn

    from adaptation.models.network import Classifier


class LowRankAdaptation(Tuning):
    """A change is scaled by `alpha / rank`. Without `alpha`, that is 1."""

    name = "LoRA"
    searched: ClassVar = {"lr": float}

    rank: PositiveInt = 8
    alpha: PositiveFloat | None = None
    optimizer: Literal["sgd", "adamw"] = "adamw"
    lr: Rates = (3e-4, 1e-3, 3e-3)

    def step(self, setup: Setup, choice: Choice) -> TuneAdapters:
        alpha = float(self.alpha or self.rank)
        return TuneAdapters(**self.shared(setup, choice), rank=self.rank, alpha=alpha)


@dataclass(frozen=True, eq=False, kw_only=True)
class TuneAdapters(FineTune):
    """Its model has plain weights, into which the adapters are merged."""

    kind = "lora"

    rank: int
    alpha: float

    @property
    def kept_share(self) -> float:
        return self.rank / 500

    @contextmanager
    def trainable(self, model: Classifier) -> Iterator[nn.Module]:
        from adaptation.models.adapters import adapters

        with adapters(model.encoder, self.rank, self.alpha, self.seed) as added:
            yield model.with_head(added)
