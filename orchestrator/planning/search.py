"""The search: choosing a learning rate and a BatchNorm mode on validation data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.planning.steps import FineTune, Probe
from orchestrator.store.records import Record

Candidate = Probe | FineTune


@dataclass(frozen=True)
class Search:
    """The candidates for one base protocol. `chosen` is None until all have finished."""

    base: str
    candidates: tuple[Candidate, ...]
    chosen: Candidate | None

    def warning(self, records: Mapping[str, Record]) -> str | None:
        if self.chosen is None:
            return None
        key = "lp.lr" if self.base == "LP" else "ft.lr"
        if records[self.chosen.key].status == "diverged":
            return f"{self.base} diverged at every learning rate. Give {key} smaller ones."
        rates, lr = {step.training.lr for step in self.candidates}, self.chosen.training.lr
        if len(rates) > 1 and lr in (min(rates), max(rates)):
            edge = "smallest" if lr == min(rates) else "largest"
            return f"{self.base} chose {lr:g}, the {edge} learning rate tried. Widen {key}."
        return None


def choose(
    candidates: Sequence[Candidate], records: Mapping[str, Record], metric: str
) -> Candidate | None:
    """The lowest validation loss among those within one standard error of the best accuracy.

    With the metric "accuracy" the margin is zero, and the loss only breaks ties.
    """
    if any(step.key not in records or records[step.key].status == "failed" for step in candidates):
        return None
    results = {
        step: records[step.key].result
        for step in candidates
        if records[step.key].status == "complete"
    }
    if not results:
        return min(candidates, key=lambda step: step.training.lr)
    best = max(results.values(), key=lambda result: result["val_accuracy"])
    top = best["val_accuracy"]
    margin = 0 if metric == "accuracy" else math.sqrt(top * (1 - top) / best["val_count"])
    near = [step for step, result in results.items() if result["val_accuracy"] >= top - margin]
    return min(near, key=lambda step: (results[step]["val_loss"], step.training.lr))
