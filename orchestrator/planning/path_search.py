"""Choosing a convex probe's penalty and text weight, from the one step that scores them all."""

from dataclasses import dataclass
from typing import Any

from adaptation.methods.convex_probe import ProbePath
from adaptation.methods.method import Params
from orchestrator.planning.decisions import Decision, Records

_TOLERANCE = 0.01  # The held-out accuracy that a larger text weight may cost.


@dataclass
class PathSearch(Decision[Params]):
    """The choice among the settings of `path`, for `base` on `backbone`.

    If `balanced`, every class counts alike in it.
    """

    backbone: str
    base: str
    path: ProbePath
    balanced: bool

    def __post_init__(self) -> None:
        self.awaits = (self.path,)
        self.placeholder = {
            "penalty": self.path.penalties[0],
            "text_weight": self.path.text_weights[0],
        }

    def decide(self, records: Records) -> Params:
        """Return the largest text weight that costs next to nothing, and its best penalty.

        Held-out images are like the training ones, so they cannot show what the text gains under
        shift. If the texts alone are of little use, as for names without meaning, it takes the
        least weight. The best penalty is that of least loss.
        """
        record = records[self.path.key]
        if record.status != "complete":
            return self.placeholder
        prefix = "val_balanced" if self.balanced else "val"
        accuracy, loss = f"{prefix}_accuracy", f"{prefix}_loss"
        best: dict[float | None, dict[str, Any]] = {}
        for trial in sorted(record.result["trials"], key=lambda trial: trial[loss]):
            best.setdefault(trial["text_weight"], trial)
        trials = sorted(best.values(), key=lambda trial: trial["text_weight"] or 0)
        chosen, top = trials[0], max(trial[accuracy] for trial in trials)
        if self._texts_have_meaning(record.result["zero_shot"], chosen):
            chosen = [trial for trial in trials if trial[accuracy] >= top - _TOLERANCE][-1]
        return {setting: chosen[setting] for setting in self.placeholder}

    def _texts_have_meaning(self, zero_shot: dict[str, Any] | None, probe: dict[str, Any]) -> bool:
        """Return whether the zero-shot head gets at least halfway from chance to the probe."""
        metric, chance = (
            "val_balanced_accuracy",
            1 / len(self.path.splits[0].train.labelled.classes),
        )
        return zero_shot is not None and zero_shot[metric] >= (chance + probe[metric]) / 2

    def rows(self, records: Records) -> list[dict[str, Any]]:
        if not self.due(records):
            return []
        chosen, own = self.decide(records), {"backbone": self.backbone, "base": self.base}
        return [
            trial | own | {"key": self.path.key, "chosen": chosen.items() <= trial.items()}
            for trial in records[self.path.key].result.get("trials", [])
        ]
