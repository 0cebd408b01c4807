"""An exported model at work on new images."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax

from adaptation.data.images import Picture, as_pictures, in_parallel, square
from adaptation.models.anomaly_scores import Distances, anomaly_scores
from adaptation.models.card import Card
from adaptation.models.confidence import log_odds
from adaptation.models.network import Classifier

_IN_HAND = 256  # Images that are decoded together: enough for every core, in little memory.


@dataclass(frozen=True)
class Predictor:
    """Its `pixels` are uint8 (N, side, side, 3), squared as the card says."""

    model: Classifier
    card: Card
    distances: Distances | None

    def batches(self, count: int) -> list[slice]:
        """Whole batches at a time, as in the run, whose figures these then equal bit for bit."""
        batch = self.model.encoder.batch_size
        size = batch * max(_IN_HAND // batch, 1)
        return [slice(start, start + size) for start in range(0, count, size)]

    @torch.no_grad()
    def outputs(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits and anomaly scores."""
        if not len(pixels):
            return np.empty((0, len(self.card.classes)), np.float32), np.empty(0, np.float32)
        features = self.model.encoder.extract(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        logits = self.model.head(features).cpu().numpy()
        return logits, anomaly_scores(logits, features, self.distances)[self.card.anomaly_score]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits.astype(float) / self.card.temperature, axis=1)

    def table(self, pixels: np.ndarray, top: int = 1) -> pd.DataFrame:
        """`label`, `confidence` and `anomaly`; then `label_2`, `confidence_2` and so on."""
        (logits, scores), card = self.outputs(pixels), self.card
        ranked = np.argsort(-logits, axis=1, kind="stable")[:, :top]
        labels = np.array(card.classes)[ranked]
        chances = np.take_along_axis(self.probabilities(logits), ranked, axis=1)
        columns = {
            "label": labels[:, 0],
            "confidence": expit(log_odds(logits / card.temperature), dtype=float),
            "anomaly": -scores < card.anomaly_threshold,
        }
        for rank in range(1, ranked.shape[1]):
            columns[f"label_{rank + 1}"] = labels[:, rank]
            columns[f"confidence_{rank + 1}"] = chances[:, rank]
        return pd.DataFrame(columns)


class AdaptedModel:
    """An exported model. `classes` and `metrics` are those of its run."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.classes, self.metrics = predictor.card.classes, predictor.card.metrics

    def predict(self, images: Picture | Iterable[Picture]) -> pd.DataFrame:
        """A `label`, a calibrated `confidence` and an `anomaly` flag for each image.

        An image is a path, a PIL image, or a uint8 array (height, width, 3). Give one, or several.
        """
        predictor, card, pictures = self._predictor, self._predictor.card, as_pictures(images)
        tables = [predictor.table(np.empty(0))]
        for batch in predictor.batches(len(pictures)):
            chunks = in_parallel(lambda p: square(p, card.stored_size, card.fit), pictures[batch])
            tables.append(predictor.table(np.concatenate(list(chunks))))
        return pd.concat(tables, ignore_index=True)
