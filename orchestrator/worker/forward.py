"""Running a finished model on a set. Under cross-validation, each image gets one fold's model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from adaptation.inference.anomaly_scores import anomaly_scores
from adaptation.methods.cross_validation import CrossValidated, heads_of
from adaptation.methods.model_step import ModelStep, TrainedModel
from adaptation.steps import Features, ImageSet
from adaptation.training.loop import History
from orchestrator.planning.steps import Reference
from orchestrator.worker.context import finite_logits
from orchestrator.worker.workspace import Workspace


class Outputs(NamedTuple):
    """A model's features and logits for a set. `heads` has the head that predicted each image."""

    features: Tensor
    logits: np.ndarray
    heads: np.ndarray

    def anomaly_scores(self, reference: Reference | None, workspace: Workspace) -> pd.DataFrame:
        if reference is None:
            return pd.DataFrame(anomaly_scores(self.logits, self.features, None))
        distances = workspace.distances(reference)
        parts = [
            pd.DataFrame(anomaly_scores(self.logits[own], self.features[own], distances[head]), own)
            for head, own in _members(self.heads).items()
        ]
        return pd.concat(parts).sort_index()


def forward(
    step: ModelStep,
    adapted: TrainedModel,
    images: ImageSet,
    stored: Features | None,
    workspace: Workspace,
    history: History | None = None,
) -> Outputs:
    """Return the outputs of a step's model, whose encoder is frozen, or else has `stored` features.

    A training image is predicted by the fold that held it out. Other images are spread over the
    folds, so that every metric is that of a single model, and not of their ensemble.
    """
    if adapted.encoder:
        features = adapted.encoder.extract(workspace.images(images))
    else:
        assert stored, "the plan gives features to a model without an encoder"
        features = workspace.features(stored)
    if not isinstance(step, CrossValidated):
        logits = finite_logits(adapted.head, features, history)
        return Outputs(features, logits, np.zeros(len(features), int))
    folds, heads = predicting_folds(step, images, workspace), heads_of(adapted)
    logits = np.empty((len(features), adapted.head.out_features), np.float32)
    for fold, own in _members(folds).items():
        logits[own] = finite_logits(heads[fold], features[own], history)
    return Outputs(features, logits, folds)


def predicting_folds(step: CrossValidated, images: ImageSet, workspace: Workspace) -> np.ndarray:
    """Return the fold whose model predicts each image."""
    folds, units = workspace.folds_of(images, step.folds), workspace.array(images, "units")
    return np.where(folds < 0, (units % step.folds.count).astype(int), folds)


def _members(heads: np.ndarray) -> dict[int, np.ndarray]:
    return {head: np.flatnonzero(heads == head) for head in np.unique(heads).tolist()}
