"""The search: choosing a method's settings on validation data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from adaptation.keys import Step
from adaptation.methods.ft import FineTune
from adaptation.methods.method import Method, Params
from adaptation.methods.model_step import ModelStep
from orchestrator.planning.decisions import Decision, Records
from orchestrator.planning.steps import Validate
from orchestrator.spec.sweep import SearchSettings

HALVING = 3  # A halving search keeps a third of the settings after a third of the epochs.
_RATE = "lr"  # The one setting that a search widens by itself.
# The prefix of each search metric's values in a Validate record. Plain accuracy needs no such step.
_PREFIXES = {"balanced_accuracy": "val_balanced", "worst_group_accuracy": "val_worst_group"}


class SearchTrial(NamedTuple):
    """One choice of settings, trained with one seed. `validation_step` records its metrics."""

    params: Params
    seed: int
    model: ModelStep
    validation_step: Step


class _MeanResult(NamedTuple):
    """One choice of settings, with its validation metrics as means over the seeds."""

    params: Params
    accuracy: float
    loss: float


@dataclass
class Search(Decision[Params]):
    """A grid search for the settings of `method`, the last stage of the plain protocol `base`.

    `name` is what messages call it. `train` returns the step for some settings and a seed. `added`
    counts the learning rates that widening has added. If `stop_early`, each model trains for only
    the first third of its epochs. If there are `finalists`, only those settings are tried.
    """

    backbone: str
    base: str
    name: str
    method: Method
    space: Mapping[str, tuple[Any, ...]]
    train: Callable[[Params, int], ModelStep]
    settings: SearchSettings
    added: int = 0
    stop_early: bool = False
    finalists: tuple[Params, ...] = ()

    def __post_init__(self) -> None:
        self._metric = self.method.judged_by or self.settings.metric
        self.awaits = tuple(trial.validation_step for trial in self.trials)
        self.placeholder = self.trials[0].params
        self._main_setting = next(iter(self.method.searched))

    @property
    def _grid(self) -> Sequence[Params]:
        return self.finalists or param_grid(self.space)

    @cached_property
    def trials(self) -> list[SearchTrial]:
        found = []
        for params, seed in product(self._grid, self.settings.all_seeds):
            model = self.train(params, seed)
            if self.stop_early and isinstance(model, FineTune):
                model = replace(model, stop_after=math.ceil(model.epochs / HALVING))
            validation_step = Validate.of(model) if self._metric in _PREFIXES else model
            found.append(SearchTrial(params, seed, model, validation_step))
        return found

    def decide(self, records: Records) -> Params:
        """Return the settings of least loss within one standard error of the best accuracy.

        With any metric but "accuracy_then_loss", the best accuracy wins and loss only breaks ties.
        """
        return self._best(self._mean_results(records), records)

    def final_round(self, records: Records) -> "Search | None":
        """Return the search among the best third of the settings, trained to their end.

        Returns None if this search did not stop early, or leaves only one.
        """
        if not self.stop_early or (count := math.ceil(len(self._grid) / HALVING)) == 1:
            return None
        best = list(self._grid[:count])
        if self.due(records):
            means, best = self._mean_results(records), []
            while means and len(best) < count:
                best.append(self._best(means, records))
                means = [mean for mean in means if mean.params != best[-1]]
        return replace(self, stop_early=False, finalists=tuple(best)) if len(best) > 1 else None

    def _best(self, means: list[_MeanResult], records: Records) -> Params:
        if not means:
            return min(self._grid, key=lambda params: params[self._main_setting])
        top, margin = max(mean.accuracy for mean in means), 0.0
        if self._metric == "accuracy_then_loss":
            results = (records[step.key].result for step in self.awaits)
            count = max(result.get("val_count", 0) for result in results)
            margin = math.sqrt(top * (1 - top) / count)
        near = [mean for mean in means if mean.accuracy >= top - margin - 1e-12]
        return min(near, key=lambda each: (each.loss, each.params[self._main_setting])).params

    def rows(self, records: Records) -> list[dict[str, Any]]:
        last = self.due(records) and not self.final_round(records)
        chosen, rows = self.decide(records) if last else None, []
        for params, seed, model, validation_step in self.trials:
            row = {"key": model.key, "backbone": self.backbone, "base": self.base, "seed": seed}
            row["stopped_early"] = self.stop_early
            for step in (model, validation_step):
                row |= records[step.key].result if step.key in records else {}
            rows.append(row | dict(params) | {"chosen": params == chosen})
        return rows

    def _mean_results(self, records: Records) -> list[_MeanResult]:
        """Return the mean results of the settings that diverged with no seed."""
        prefix = _PREFIXES.get(self._metric, "val")
        means = []
        for params in self._grid:
            own = [records[t.validation_step.key] for t in self.trials if t.params == params]
            if all(record.status == "complete" for record in own):
                accuracy = fmean(record.result[f"{prefix}_accuracy"] for record in own)
                loss = fmean(record.result[f"{prefix}_loss"] for record in own)
                means.append(_MeanResult(params, accuracy, loss))
        return means

    def widened(self, records: Records) -> "Search":
        """Return this search with more learning rates, for as long as the best is at an edge.

        Each new rate continues the grid's own ratio at that edge, limited to between 2 and 10.
        """
        may = self._main_setting == _RATE and self.added < self.settings.widen
        if not (may and self.due(records) and (edge := self._edge(records))):
            return self
        last, before = sorted(self.space[_RATE], reverse=edge == "largest")[:2]
        factor = min(max(last / before, before / last, 2), 10)
        rate = float(f"{last * factor if edge == 'largest' else last / factor:.2g}")
        space = {**self.space, _RATE: (*self.space[_RATE], rate)}
        return replace(self, space=space, added=self.added + 1).widened(records)

    def _edge(self, records: Records) -> str | None:
        values = self.space[self._main_setting]
        edges = {min(values): "smallest", max(values): "largest"} if len(values) > 1 else {}
        model = self.trials[0].model
        from_probe = self.settings.halving and isinstance(model, FineTune) and model.probe
        if from_probe and self._mean_results(records):
            edges.pop(min(values), None)  # Lower rates would only come nearer to the probe.
        return edges.get(self.decide(records)[self._main_setting])

    def warning(self, records: Records) -> str | None:
        if self.final_round(records):
            return None
        key = f"{self.method.section()}.{self._main_setting}"
        title = type(self.method).model_fields[self._main_setting].title or self._main_setting
        if not self._mean_results(records):
            return f"{self.name} diverged at every {title}. Give {key} smaller ones."
        if edge := self._edge(records):
            chosen = self.decide(records)[self._main_setting]
            other = ", or raise search.widen" if self._main_setting == _RATE else ""
            return f"{self.name} chose {chosen:g}, the {edge} {title} tried. Widen {key}{other}."
        return None


def param_grid(space: Mapping[str, tuple[Any, ...]]) -> list[Params]:
    """Return every combination of the search space's values."""
    return [dict(zip(space, values, strict=True)) for values in product(*space.values())]
