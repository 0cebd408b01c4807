"""The search: choosing a method's settings on validation data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adaptation.methods.method import Choice, Method
from adaptation.methods.model_step import Model
from orchestrator.planning.decisions import Decision, Records


class Candidate(NamedTuple):
    choice: Choice
    step: Model


class Search(Decision[Choice]):
    """Among the candidates for `method`, which is the last stage of the plain protocol `base`."""

    def __init__(
        self, base: str, method: Method, candidates: Sequence[Candidate], metric: str
    ) -> None:
        self.base, self.method, self.candidates, self.metric = base, method, candidates, metric
        self.awaits = tuple(candidate.step for candidate in candidates)
        self.guess = candidates[0].choice
        self._scale = next(iter(method.searched))

    def decide(self, records: Records) -> Choice:
        """The lowest validation loss among those within one standard error of the best accuracy.

        With the metric "accuracy" the margin is zero, and the loss only breaks ties.
        """
        results = [
            (choice, records[step.key].result)
            for choice, step in self.candidates
            if records[step.key].status == "complete"
        ]
        if not results:
            return min((choice for choice, _ in self.candidates), key=lambda c: c[self._scale])
        best = max((result for _, result in results), key=lambda result: result["val_accuracy"])
        top = best["val_accuracy"]
        margin = 0 if self.metric == "accuracy" else math.sqrt(top * (1 - top) / best["val_count"])
        near = [pair for pair in results if pair[1]["val_accuracy"] >= top - margin]
        return min(near, key=lambda pair: (pair[1]["val_loss"], pair[0][self._scale]))[0]

    def warning(self, records: Records) -> str | None:
        key = f"{self.method.section()}.{self._scale}"
        title = type(self.method).model_fields[self._scale].title or self._scale
        if all(records[step.key].status == "diverged" for step in self.awaits):
            return f"{self.base} diverged at every {title}. Give {key} smaller ones."
        values = {choice[self._scale] for choice, _ in self.candidates}
        chosen = self.decide(records)[self._scale]
        if len(values) > 1 and chosen in (min(values), max(values)):
            edge = "smallest" if chosen == min(values) else "largest"
            return f"{self.base} chose {chosen:g}, the {edge} {title} tried. Widen {key}."
        return None
