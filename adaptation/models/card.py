"""What goes with an exported model's weights."""

from dataclasses import dataclass

from pydantic import BaseModel

from adaptation.models.backbones import Backbone
from adaptation.settings import AnomalyScore, Fit, Precision


@dataclass(frozen=True)
class Estimate:
    """A figure, with its 95% interval if that is known."""

    value: float
    low: float | None = None
    high: float | None = None


class Card(BaseModel):
    """An image is flagged if minus its anomaly score is under the threshold. With `msp`, that is
    its log-odds.

    `estimates` are the `metrics` with their intervals, and the other figures that `evaluate` gives.
    Without a `plain_head`, timm's model gives features, and the head has a file of its own.
    """

    protocol: str
    seed: int
    classes: list[str]
    stored_size: int
    image_size: int
    precision: Precision
    temperature: float
    anomaly_threshold: float
    metrics: dict[str, float]
    backbone: Backbone
    backbone_label: str | None = None
    fit: Fit = "crop"
    anomaly_score: AnomalyScore = "msp"
    estimates: dict[str, Estimate] = {}
    licence: str | None = None
    plain_head: bool = True

    @property
    def format_version(self) -> int:
        """The oldest that can hold it. A reader of format 1 would crop, and flag by softmax."""
        return 1 if (self.fit, self.anomaly_score, self.plain_head) == ("crop", "msp", True) else 2

    def estimate(self, name: str) -> Estimate | None:
        """Release 0.1.0 exported no intervals."""
        if name in self.estimates or name not in self.metrics:
            return self.estimates.get(name)
        return Estimate(self.metrics[name])
