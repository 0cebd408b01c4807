"""One step's work in hand: where it reads and writes, and what it shares with its trial."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adaptation.methods.model_step import Adapted, Model
from adaptation.training.loop import Diverged, History
from orchestrator.store.attempt import Attempt, Checkpoint
from orchestrator.worker.workspace import Workspace

Result = dict[str, Any]
CHUNK = 4096  # Rows at a time, so that memory does not grow with a set.


@dataclass(frozen=True)
class Job:
    """`frozen` restores a model for inference, once for a step and all its parts."""

    space: Workspace
    attempt: Attempt
    checkpoint: Checkpoint
    frozen: Callable[[Model], Adapted]


@torch.no_grad()
def finite_logits(head: nn.Linear, features: Tensor, history: History | None = None) -> np.ndarray:
    logits = torch.cat([head(part.to(head.weight.device)) for part in features.split(CHUNK)])
    if not logits.isfinite().all():
        raise Diverged(history)
    return logits.cpu().numpy()
