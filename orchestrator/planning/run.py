"""A run: one protocol on one backbone with one seed, and its steps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adaptation.keys import Step
from adaptation.methods.cross_validation import CrossValidated, FoldModel
from adaptation.methods.method import Params
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol, Stage
from adaptation.settings import DISTANCES
from orchestrator.planning.decisions import Decision, Records
from orchestrator.planning.steps import (
    Attack,
    Depth,
    Evaluate,
    Latency,
    Reference,
    TotalLatency,
)

RunIdentity = tuple[str, Protocol, int]  # A backbone's label, a protocol and a seed.


class StageStep(NamedTuple):
    """A stage of a run, with the settings that its search chose and the step that trains it."""

    stage: Stage
    params: Params
    step: ModelStep


class DecisionChain(NamedTuple):
    """The decisions that some steps depend on, in order.

    The first `made` of them have been made.
    """

    decisions: tuple[Decision[Any], ...] = ()
    made: int = 0

    @classmethod
    def joined(cls, chains: Iterable["DecisionChain"]) -> "DecisionChain":
        """Return one chain of all their decisions, in which those that have been made are first."""
        chains = list(chains)
        made = {id(each): each for chain in chains for each in chain.decisions[: chain.made]}
        every = made | {id(each): each for chain in chains for each in chain.decisions}
        return cls(tuple(every.values()), len(made))

    @property
    def awaits(self) -> tuple[Step, ...]:
        """The steps that the first open decision waits for, or none if all have been made."""
        return self.decisions[self.made].awaits if self.made < len(self.decisions) else ()


@dataclass(frozen=True)
class Run:
    """One protocol on one backbone with one seed. While it `awaits` steps, its own are provisional.

    `members` has the labels of an ensemble's backbones, or else `backbone` alone.
    `clean_eval` leaves out the corrupted sets. Where that would save nothing, it is the same
    step as `evaluation`. `fold` is the one fold that it is scored on, or None if it is scored on
    all, or there are none. `refit` trains its protocol again on all the training images, by
    way of `refit_stages`.
    """

    backbone: str
    members: tuple[str, ...]
    protocol: Protocol
    seed: int
    stages: tuple[StageStep, ...]
    clean_eval: Evaluate
    evaluation: Evaluate
    attack: Attack | None
    depth: Depth | None
    latency: Latency | TotalLatency
    fold: int | None = None
    refit: ModelStep | None = None
    refit_stages: tuple[StageStep, ...] = ()
    depends_on: DecisionChain = field(default_factory=DecisionChain)

    @property
    def identity(self) -> RunIdentity:
        return self.backbone, self.protocol, self.seed

    @property
    def awaits(self) -> tuple[Step, ...]:
        return self.depends_on.awaits

    @property
    def model(self) -> ModelStep:
        return self.evaluation.model

    @property
    def single_model(self) -> ModelStep:
        """Its model, or one fold's if it has one for each."""
        model = self.model
        if isinstance(model, CrossValidated):
            return FoldModel(model, self.seed % model.folds.count)
        return model

    @property
    def reference(self) -> Reference | None:
        """The step that stores the training features that its anomaly score needs, or None."""
        return self.reference_of(self.model)

    def reference_of(self, model: ModelStep) -> Reference | None:
        return Reference.of(model) if self.evaluation.anomaly.score in DISTANCES else None

    @property
    def refit_steps(self) -> tuple[Step, ...]:
        return (
            tuple(filter(None, (self.refit, self.reference_of(self.refit)))) if self.refit else ()
        )

    @property
    def exported(self) -> tuple[Step, ...]:
        """The steps whose files may make up its exported model."""
        models = filter(None, (self.model, self.refit))
        steps = (s for m in models for s in (m, *m.restored_from, self.reference_of(m)))
        return tuple(filter(None, steps))

    @property
    def final_steps(self) -> tuple[Step, ...]:
        return tuple(filter(None, (self.evaluation, self.attack, self.depth)))

    def metric_steps(self, records: Records) -> tuple[Step, ...]:
        """Return the finished steps that hold its metrics.

        The first is its full or clean evaluation.
        """

        def complete(step: Step) -> bool:
            return step.key in records and records[step.key].status == "complete"

        if self.awaits or not complete(self.evaluation):
            return (self.clean_eval,) if not self.awaits and complete(self.clean_eval) else ()
        return tuple(filter(complete, self.final_steps))

    def metrics(self, records: Records) -> dict[str, float]:
        found = (records[step.key].result["metrics"] for step in self.metric_steps(records))
        return {name: value for metrics in found for name, value in metrics.items()}
