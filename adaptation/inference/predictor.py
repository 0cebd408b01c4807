"""Predicting new images with an exported model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax

from adaptation.inference.anomaly_scores import Distances, anomaly_scores
from adaptation.inference.confidence import log_odds
from adaptation.inference.metadata import ModelMetadata
from adaptation.models.network import Classifier

_DECODED_AT_ONCE = 256  # Images that are decoded together: enough for every core, in little memory.


@dataclass(frozen=True)
class Predictor:
    """Runs an exported model on uint8 pixels (N, side, side, 3), resized as its metadata says."""

    model: Classifier
    metadata: ModelMetadata
    distances: Distances | None

    def batches(self, count: int) -> list[slice]:
        """Return slices that divide `count` images into chunks to decode together.

        Each is a multiple of the encoder's batch size, so the outputs equal the run's bit for bit.
        """
        batch = self.model.encoder.batch_size
        size = batch * max(_DECODED_AT_ONCE // batch, 1)
        return [slice(start, start + size) for start in range(0, count, size)]

    @torch.no_grad()
    def outputs(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the images' logits and anomaly scores."""
        if not len(pixels):
            return np.empty((0, len(self.metadata.classes)), np.float32), np.empty(0, np.float32)
        features = self.model.encoder.extract(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        logits = self.model.head(features).cpu().numpy()
        return logits, anomaly_scores(logits, features, self.distances)[self.metadata.anomaly_score]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(float) / self.metadata.temperature, axis=1)

    def table(self, pixels: np.ndarray, top: int = 1, all_classes: bool = False) -> pd.DataFrame:
        """Return each image's `label`, `confidence` and `anomaly` flag, and any `review`.

        If `top` is over 1, `label_2`, `confidence_2` and so on follow. For `all_classes`, each has
        a column like `probability_cat`.
        """
        (logits, scores), metadata = self.outputs(pixels), self.metadata
        ranked = np.argsort(-logits, axis=1, kind="stable")[:, :top]
        labels = np.array(metadata.classes)[ranked]
        probabilities, odds = self.probabilities(logits), log_odds(logits / metadata.temperature)
        columns = {
            "label": labels[:, 0],
            "confidence": expit(odds, dtype=float),
            "anomaly": scores > metadata.flag_above,
        }
        if point := metadata.operating_point:
            columns["review"] = odds <= point.thresholds(metadata.classes)[ranked[:, 0]]
        for rank in range(1, ranked.shape[1]):
            columns[f"label_{rank + 1}"] = labels[:, rank]
            columns[f"confidence_{rank + 1}"] = probabilities[
                np.arange(len(ranked)), ranked[:, rank]
            ]
        for index, name in enumerate(metadata.classes if all_classes else ()):
            columns[f"probability_{name}"] = probabilities[:, index]
        return pd.DataFrame(columns)
