"""The metadata of an exported model, which its config.json holds."""

import math
from dataclasses import dataclass

from pydantic import BaseModel

from adaptation.models.backbones import Backbone
from adaptation.settings import AnomalyScore, Fit, Precision, ValueRange


@dataclass(frozen=True)
class Estimate:
    """A metric's value, with its 95% interval if that is known."""

    value: float
    low: float | None = None
    high: float | None = None


class ModelMetadata(BaseModel):
    """All that an exported model needs besides its weights, and the metrics of its run.

    An image is flagged if minus its anomaly score is under `anomaly_threshold`, which is None if
    there were too few images to set one. `estimates` has the metrics with their intervals, and the
    further ones that `evaluate` gives. If `plain_head` is false, timm's model gives features, and
    the head has a file of its own.
    """

    protocol: str
    seed: int
    classes: list[str]
    stored_size: int
    image_size: int
    precision: Precision
    temperature: float
    anomaly_threshold: float | None
    metrics: dict[str, float]
    backbone: Backbone
    backbone_label: str | None = None
    fit: Fit = "crop"
    value_range: ValueRange = "each_image"
    anomaly_score: AnomalyScore = "msp"
    estimates: dict[str, Estimate] = {}
    licence: str | None = None
    plain_head: bool = True

    @property
    def flag_above(self) -> float:
        """The anomaly score above which an image is flagged."""
        return math.inf if self.anomaly_threshold is None else -self.anomaly_threshold
