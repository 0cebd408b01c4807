"""The steps that come before a convex probe: its zero-shot head, and the scores of its settings."""

from collections import defaultdict

import numpy as np
import pandas as pd
from safetensors.torch import save

from adaptation.methods.convex_probe import ProbePath, ZeroShot
from adaptation.models.backbones import TEXT_FILE
from adaptation.models.text_tower import zero_shot_head
from adaptation.training.loop import Diverged
from evaluation.metrics.calibration import log_losses
from orchestrator.worker.context import Result, StepContext


def embed_texts(step: ZeroShot, context: StepContext) -> Result:
    tensors = context.workspace.tensors(step.tower, TEXT_FILE)
    head = zero_shot_head(step.tower.tower, tensors, step.prompts)
    context.attempt.write("head.safetensors", [save(head)])
    return {}


def score_path(step: ProbePath, context: StepContext) -> Result:
    """Return the held-out scores of each setting, and those of the zero-shot head alone."""
    workspace = context.workspace
    outcomes: dict[tuple[float, float | None] | None, list[pd.DataFrame]] = defaultdict(list)
    for split in step.splits:
        held_out, regression = workspace.examples(split.validation), split.regression(workspace)
        features, labels = held_out.inputs[:].to(workspace.device), held_out.labels.numpy()
        text_logits = np.zeros(1)
        if (text := split.text_head(workspace)) is not None:
            text_logits = (features @ text.T).cpu().numpy()
            outcomes[None].append(_outcomes(labels, text_logits))
        for penalty in sorted(step.penalties, reverse=True):
            weight, bias, _ = regression.fit(penalty)
            logits = (features @ weight.T + bias).cpu().numpy()
            for text_weight in step.text_weights:
                blend = logits + (text_weight or 0) * text_logits
                outcomes[penalty, text_weight].append(_outcomes(labels, blend))
    scores = {setting: _scores(pd.concat(parts)) for setting, parts in outcomes.items()}
    trials = [
        {"penalty": setting[0], "text_weight": setting[1], **own}
        for setting, own in scores.items()
        if setting
    ]
    return {"trials": trials, "zero_shot": scores.get(None)}


def _outcomes(labels: np.ndarray, logits: np.ndarray) -> pd.DataFrame:
    if not np.isfinite(logits).all():
        raise Diverged
    right, losses = logits.argmax(axis=1) == labels, log_losses(labels, logits.astype(float))
    return pd.DataFrame({"accuracy": right, "loss": losses}, labels)


def _scores(outcomes: pd.DataFrame) -> dict[str, float]:
    plain, balanced = outcomes.mean(), outcomes.groupby(level=0).mean().mean()
    return pd.concat([plain.add_prefix("val_"), balanced.add_prefix("val_balanced_")]).to_dict()
