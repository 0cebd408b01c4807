"""The search: choosing a method's settings on validation data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from adaptation.keys import Step
from adaptation.methods.method import Choice, Method
from adaptation.methods.model_step import Model
from orchestrator.planning.decisions import Decision, Records
from orchestrator.planning.steps import Validate
from orchestrator.spec.sweep import SearchRule

_RATE = "lr"  # The one setting that a search widens by itself.
# How the figures that a metric goes by are named. A model's own record has only the plain ones.
_PREFIXES = {"balanced_accuracy": "val_balanced", "worst_group_accuracy": "val_worst_group"}


class Candidate(NamedTuple):
    """A choice trained with one seed. The record of `judge` has its validation figures."""

    choice: Choice
    seed: int
    model: Model
    judge: Step


class _Standing(NamedTuple):
    """A choice's figures, as means over its seeds."""

    choice: Choice
    accuracy: float
    loss: float


@dataclass
class Search(Decision[Choice]):
    """Over `space` for `method`, which is the last stage of the plain protocol `base`.

    `name` is what messages call it. `train` gives the step for a choice and a seed. `added` counts
    the rates that widening added.
    """

    backbone: str
    base: str
    name: str
    method: Method
    space: Mapping[str, tuple[Any, ...]]
    train: Callable[[Choice, int], Model]
    rule: SearchRule
    added: int = 0

    def __post_init__(self) -> None:
        self._metric = self.method.judged_by or self.rule.metric
        self.awaits = tuple(candidate.judge for candidate in self.candidates)
        self.guess = self.candidates[0].choice
        self._scale = next(iter(self.method.searched))

    @cached_property
    def candidates(self) -> list[Candidate]:
        found = []
        for choice, seed in product(choices(self.space), self.rule.all_seeds):
            model = self.train(choice, seed)
            judge = Validate.of(model) if self._metric in _PREFIXES else model
            found.append(Candidate(choice, seed, model, judge))
        return found

    def decide(self, records: Records) -> Choice:
        """The lowest validation loss among those within one standard error of the best accuracy.

        With any metric but "accuracy_then_loss" that margin is zero, and the loss only breaks ties.
        """
        if not (standings := self._standings(records)):
            return min(choices(self.space), key=lambda choice: choice[self._scale])
        top, margin = max(standing.accuracy for standing in standings), 0.0
        if self._metric == "accuracy_then_loss":
            results = (records[step.key].result for step in self.awaits)
            count = max(result.get("val_count", 0) for result in results)
            margin = math.sqrt(top * (1 - top) / count)
        near = [standing for standing in standings if standing.accuracy >= top - margin - 1e-12]
        return min(near, key=lambda each: (each.loss, each.choice[self._scale])).choice

    def _standings(self, records: Records) -> list[_Standing]:
        """Of the choices that diverged with no seed."""
        prefix = _PREFIXES.get(self._metric, "val")
        standings = []
        for choice in choices(self.space):
            own = [records[each.judge.key] for each in self.candidates if each.choice == choice]
            if all(record.status == "complete" for record in own):
                accuracy = fmean(record.result[f"{prefix}_accuracy"] for record in own)
                loss = fmean(record.result[f"{prefix}_loss"] for record in own)
                standings.append(_Standing(choice, accuracy, loss))
        return standings

    def widened(self, records: Records) -> "Search":
        """This search with a further rate past its winner, for as long as that is at an edge.

        The step is the grid's own at that edge, held to a factor of 2 to 10.
        """
        may = self._scale == _RATE and self.added < self.rule.widen
        if not (may and self.due(records) and (edge := self._edge(records))):
            return self
        last, before = sorted(self.space[_RATE], reverse=edge == "largest")[:2]
        factor = min(max(last / before, before / last, 2), 10)
        rate = float(f"{last * factor if edge == 'largest' else last / factor:.2g}")
        space = {**self.space, _RATE: (*self.space[_RATE], rate)}
        return replace(self, space=space, added=self.added + 1).widened(records)

    def _edge(self, records: Records) -> str | None:
        values = self.space[self._scale]
        edges = {min(values): "smallest", max(values): "largest"} if len(values) > 1 else {}
        return edges.get(self.decide(records)[self._scale])

    def warning(self, records: Records) -> str | None:
        key = f"{self.method.section()}.{self._scale}"
        title = type(self.method).model_fields[self._scale].title or self._scale
        if not self._standings(records):
            return f"{self.name} diverged at every {title}. Give {key} smaller ones."
        if edge := self._edge(records):
            chosen = self.decide(records)[self._scale]
            remedy = f"Widen {key}" + (", or raise search.widen" if self._scale == _RATE else "")
            return f"{self.name} chose {chosen:g}, the {edge} {title} tried. {remedy}."
        return None


def choices(space: Mapping[str, tuple[Any, ...]]) -> list[Choice]:
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]
