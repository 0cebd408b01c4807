"""The metadata of an exported model, which its config.json holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from adaptation.models.backbones import Backbone
from adaptation.settings import AnomalyScore, Fit, Precision, ValueRange


@dataclass(frozen=True)
class Estimate:
    """A metric's value, with its 95% interval if that is known."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class ExpectedAccuracy:
    """The `value` of an accuracy `metric` to expect on new images, with its 95% interval.

    `baseline` is the metric of always answering the largest class. What is not known is None.
    """

    metric: str
    value: float
    low: float | None
    high: float | None
    baseline: float | None

    @property
    def may_be_guessing(self) -> bool:
        """Whether its interval reaches down to the baseline."""
        return self.low is not None and self.baseline is not None and self.low <= self.baseline


@dataclass(frozen=True)
class OperatingPoint:
    """Which images go to a person for review, and the rates that this promises for the others.

    An image is reviewed if the log-odds of its confidence are at most `threshold`, or at most
    `normal_threshold` if it is labelled `normal`. A threshold of None sends no image.
    """

    max_error: float | None = None
    normal: str | None = None
    max_missed: float | None = None
    threshold: float | None = None
    normal_threshold: float | None = None

    def thresholds(self, classes: Sequence[str]) -> np.ndarray:
        """Return the threshold that applies to each predicted class."""
        both = self.threshold, self.normal_threshold
        anyone, own = (-math.inf if each is None else each for each in both)
        return np.array([max(anyone, own) if name == self.normal else anyone for name in classes])


class ModelMetadata(BaseModel):
    """All that an exported model needs besides its weights, and the metrics of its run.

    An image is flagged if minus its anomaly score is under `anomaly_threshold`, which is None if
    there were too few images to set one. `estimate` is the accuracy to expect on new images.
    `estimates` has the run's metrics with their intervals, and the further ones that `evaluate`
    gives. If the model was `refitted` on all training images, those are of the models that the run
    scored. If `plain_head` is false, timm's model gives features, and the head has a file of its
    own.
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
    estimate: ExpectedAccuracy | None = None
    estimates: dict[str, Estimate] = {}
    operating_point: OperatingPoint | None = None
    refitted: bool = False
    licence: str | None = None
    plain_head: bool = True

    @property
    def flag_above(self) -> float:
        """The anomaly score above which an image is flagged."""
        return math.inf if self.anomaly_threshold is None else -self.anomaly_threshold
