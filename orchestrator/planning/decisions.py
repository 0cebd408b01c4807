"""Decisions: each waits for some steps, and then settles more of the graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from adaptation.keys import Step
from adaptation.settings import Precision
from orchestrator.planning.steps import Hardware
from orchestrator.store.records import Record

Value = TypeVar("Value")
Records = Mapping[str, Record]


class Decision(ABC, Generic[Value]):
    """A pure function of the records that it `awaits`, so order and resuming cannot change it.

    Until it is due, `guess` stands in for its value, to count the work that is left.
    """

    awaits: tuple[Step, ...]
    guess: Value

    @abstractmethod
    def decide(self, records: Records) -> Value:
        """Its value, once it is due."""

    def warning(self, records: Records) -> str | None:
        """What the user should know of how it went, once it is due."""
        return None

    def due(self, records: Records) -> bool:
        return all(usable(records, step.key) for step in self.awaits)


def usable(records: Records, key: str) -> bool:
    """Whether a step has finished with a result. Divergence is one."""
    return key in records and records[key].status != "failed"


class FastestPrecision(Decision[Precision]):
    """`precision: auto`, which is what the first worker finds."""

    awaits = (Hardware(),)
    guess = "fp32"

    def decide(self, records: Records) -> Precision:
        return records[Hardware().key].result["precision"]


class Sighting(Decision[None]):
    """A look at a run's figures, on which the order or the extent of the other runs depends."""

    guess = None

    def __init__(self, awaits: tuple[Step, ...]) -> None:
        self.awaits = awaits

    def decide(self, records: Records) -> None:
        """The programme reads the records for itself."""
