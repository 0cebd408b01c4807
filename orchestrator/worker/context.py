"""What a step is given to work with in its trial."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adaptation.methods.model_step import ModelStep, TrainedModel
from adaptation.training.loop import Diverged, History
from orchestrator.store.attempt import Attempt, Checkpoint
from orchestrator.worker.workspace import Workspace

Result = dict[str, Any]
CHUNK = 4096  # Rows at a time, so that memory does not grow with a set.


@dataclass(frozen=True)
class StepContext:
    """Where a step reads its inputs, writes its files and saves its checkpoint.

    `frozen` restores a model for inference, and caches it for the step and all its substeps.
    """

    workspace: Workspace
    attempt: Attempt
    checkpoint: Checkpoint
    frozen: Callable[[ModelStep], TrainedModel]


@torch.no_grad()
def finite_logits(head: nn.Linear, features: Tensor, history: History | None = None) -> np.ndarray:
    """Return the head's logits for the features. Raises Diverged if any is not finite."""
    logits = torch.cat([head(part.to(head.weight.device)) for part in features.split(CHUNK)])
    if not logits.isfinite().all():
        raise Diverged(history)
    return logits.cpu().numpy()
