"""What each step of a graph is for: a phrase for people, and a name and a config for trackers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from adaptation.keys import Step
from adaptation.methods.cross_validation import CrossValidated, stored_model
from adaptation.methods.method import Params
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol
from adaptation.steps import Features, Subset
from evaluation.analysis.candidates import candidate_name
from orchestrator.planning.graph import Graph
from orchestrator.planning.path_search import PathSearch
from orchestrator.planning.run import Run
from orchestrator.planning.search import Search

_ACTIVITY_OF_KIND = {
    "hardware": "starting",
    "corrupted": "corrupting images",
    "sampled": "corrupting images",
    "text": "reading the class names",
}


@dataclass(frozen=True)
class ModelPurpose:
    """Which model a step trains. `params` has the settings that a search tries or has chosen."""

    backbone: str
    protocol: str
    params: Params
    seed: int
    refit: bool = False

    def name(self, step: ModelStep) -> str:
        """Return a name such as "dinov2/LP+FT/lr=1e-4/seed=0"."""
        settings = {**self.params, "seed": self.seed, **self._variant(step)}
        parts = (
            _setting_as_text(key, value) for key, value in settings.items() if value is not None
        )
        return "/".join([self.backbone, self.protocol, *parts])

    def config(self, step: ModelStep) -> dict[str, Any]:
        """Return the model's settings as a flat mapping of numbers, texts and flags."""
        own = {"backbone": self.backbone, "protocol": self.protocol, "seed": self.seed}
        settings = own | training_settings(step) | dict(self.params) | self._variant(step)
        return {key: value for key, value in settings.items() if value is not None}

    def _variant(self, step: ModelStep) -> dict[str, Any]:
        return {
            "fold": step.train.fold if isinstance(step.train, Subset) else None,
            "stop_after": getattr(step, "stop_after", None),
            "refit": self.refit or None,
        }


def training_settings(step: ModelStep) -> dict[str, Any]:
    """Return the settings of a step's optimiser and schedule, if it trains by epochs."""
    step = stored_model(step)
    return dict(
        getattr(step.models[0] if isinstance(step, CrossValidated) else step, "training", {})
    )


def _setting_as_text(key: str, value: object) -> str:
    if key == "lr":
        return "lr=" + re.sub(r"\.?0*e\+?(-?)0*(?=\d)", r"e\1", f"{value:e}")
    if isinstance(value, float):
        return f"{key}={value:g}"
    return key if value is True else f"{key}={value}"


@dataclass
class Purposes:
    """Finds the purposes of a graph's steps. One that several runs share has that of the first."""

    graph: Graph
    _activities: dict[str, str] = field(default_factory=dict)
    _models: dict[str, ModelPurpose] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._several = len({run.backbone for run in self.graph.runs}) > 1
        for run in self.graph.runs:
            self._add_run(run)
        for decision in self.graph.open:
            if isinstance(decision, PathSearch):
                name = candidate_name(decision.base, decision.backbone, self._several)
                self._activities[decision.path.key] = f"choosing the penalty of {name}"
            elif isinstance(decision, Search):
                self._add_search(decision)

    def activity(self, step: Step) -> str:
        """Return a phrase such as "training LP+FT on dinov2"."""
        key = step.network.weights.key if isinstance(step, Features) else step.key
        return self._activities.get(key) or _ACTIVITY_OF_KIND.get(step.kind, step.kind)

    def model(self, step: Step) -> ModelPurpose | None:
        """Return which model a step trains, or None if it trains none."""
        return self._models.get(step.key)

    def _add_run(self, run: Run) -> None:
        add = self._activities.setdefault
        add(run.model.network.weights.key, f"extracting features with {run.backbone}")
        add(run.latency.key, f"timing {run.backbone}")
        for model, purpose in _models_of(run):
            name = candidate_name(purpose.protocol, run.backbone, self._several)
            add(model.key, f"{'refitting' if purpose.refit else 'training'} {name}")
            self._models.setdefault(model.key, purpose)
        name = candidate_name(str(run.protocol), run.backbone, self._several)
        for step in (run.clean_eval, *run.final_steps):
            add(step.key, f"evaluating {name}")
        for step in run.refit_steps:
            add(step.key, f"refitting {name}")

    def _add_search(self, search: Search) -> None:
        for params, seed, model, validation_step in search.trials:
            self._models[model.key] = ModelPurpose(search.backbone, search.base, params, seed)
            settings = " and ".join(f"{key} {value}" for key, value in params.items() if value)
            for step in (model, validation_step):
                self._activities[step.key] = f"trying {search.name} at {settings}"


def _models_of(run: Run) -> Iterator[tuple[ModelStep, ModelPurpose]]:
    """Yield the models that a run trains on the way to its own, and then those of its refit."""
    for refit, stages, last in (
        (False, run.stages, run.model),
        (True, run.refit_stages, run.refit),
    ):
        for count, (_, params, step) in enumerate(stages, start=1):
            protocol = str(Protocol(run.protocol.stages[:count]))
            yield stored_model(step), ModelPurpose(run.backbone, protocol, params, run.seed, refit)
        if last and run.protocol.interpolates:
            yield last, ModelPurpose(run.backbone, str(run.protocol), params, run.seed, refit)
