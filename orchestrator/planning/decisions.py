"""Decisions, which wait for some steps and then determine which further steps the graph has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from adaptation.keys import Step
from adaptation.settings import Precision
from orchestrator.planning.steps import Hardware
from orchestrator.store.records import Record

Value = TypeVar("Value")
Records = Mapping[str, Record]


class Decision(ABC, Generic[Value]):
    """A value that is a pure function of the records of the steps that it `awaits`.

    So neither the order of work nor resuming can change it. Until it is `due`, `placeholder` stands
    in for the value, so that the remaining work can be estimated.
    """

    awaits: tuple[Step, ...]
    placeholder: Value

    @abstractmethod
    def decide(self, records: Records) -> Value:
        """Return the value. Call it only once the decision is due."""

    def warning(self, records: Records) -> str | None:
        """Return a warning about the outcome, or None. Call it only once the decision is due."""
        return None

    def rows(self, records: Records) -> list[dict[str, Any]]:
        """Return its rows of search.parquet, without their status."""
        return []

    def due(self, records: Records) -> bool:
        return all(usable(records, step.key) for step in self.awaits)


def usable(records: Records, key: str) -> bool:
    """Return whether a step has finished with a result. Having diverged counts as a result."""
    return key in records and records[key].status != "failed"


class FastestPrecision(Decision[Precision]):
    """Resolves `precision: auto` to the fastest precision of the first worker."""

    awaits = (Hardware(),)
    placeholder = "fp32"

    def decide(self, records: Records) -> Precision:
        return records[Hardware().key].result["precision"]


class AwaitMetrics(Decision[None]):
    """Waits for a run's metrics, on which the order or the selection of later runs depends."""

    placeholder = None

    def __init__(self, awaits: tuple[Step, ...]) -> None:
        self.awaits = awaits

    def decide(self, records: Records) -> None:
        """Do nothing. The graph is rebuilt once this is due, and its RunOrder reads the records."""
