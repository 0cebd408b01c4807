"""What the user wants of a protocol: objectives, constraints, and the gaps that matter."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adaptation.errors import InputError, suggest
from evaluation.metrics import METRICS

DEFAULT_MARGIN = 0.01
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def metric_name(name: str) -> str:
    if name not in METRICS:
        raise InputError(f'"{name}" is not a metric. {suggest(str(name), METRICS)}')
    return name


class Rule(NamedTuple):
    metric: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (match := _RULE.fullmatch(text)):
            raise InputError(
                f"\"{text}\" is not a constraint. Write one like 'mca>=0.8', in quotes."
            )
        return cls(metric_name(match[1]), match[2], float(match[3]))

    def met_by(self, value: Any) -> Any:
        """For a number, or for each of an array's."""
        return _COMPARISONS[self.comparison](value, self.bound)

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.bound:.15g}"


@dataclass(frozen=True)
class Aims:
    """Without `objectives`, they are those of the paper's five that the runs have."""

    objectives: tuple[str, ...] | None = None
    rules: tuple[Rule, ...] = ()
    margins: Mapping[str, float] = field(default_factory=dict)

    def overridden(
        self,
        objectives: Sequence[str] | None = None,
        require: Sequence[str] | None = None,
        margins: Mapping[str, float | str] | None = None,
    ) -> "Aims":
        """With a user's own in place of these. Margins are replaced one by one."""
        return Aims(
            self.objectives if objectives is None else _objectives(objectives),
            self.rules if require is None else tuple(map(Rule.parse, _listed(require))),
            {**self.margins, **{name: _margin(name, v) for name, v in (margins or {}).items()}},
        )

    @property
    def named(self) -> list[str]:
        """The metrics that the runs must have."""
        return [*(self.objectives or ()), *(rule.metric for rule in self.rules)]


def _listed(given: Sequence[str]) -> Sequence[str]:
    """A lone name or rule is a sequence too, but of letters."""
    return [given] if isinstance(given, str) else given


def _objectives(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(metric_name, _listed(given))))


def _margin(name: str, given: float | str) -> float:
    metric_name(name)
    try:
        margin = float(given)
    except (TypeError, ValueError):
        margin = math.nan
    if not 0 < margin < math.inf:
        raise InputError(f'the margin of {name} should be a gap such as 0.02, but is "{given}".')
    return margin
