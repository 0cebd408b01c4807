"""What the user wants of a model: objectives, constraints, and the gaps that matter."""

import math
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adaptation.errors import InputError, suggest
from evaluation.metrics import DEFAULT_OBJECTIVES, METRICS

DEFAULT_MARGIN = 0.01
COST_MARGIN = 0.25  # A share of the smaller cost.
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
    """Without `objectives`, they are those of the `defaults` that the runs have."""

    objectives: tuple[str, ...] | None = None
    rules: tuple[Rule, ...] = ()
    margins: Mapping[str, float] = field(default_factory=dict)
    defaults: tuple[str, ...] = DEFAULT_OBJECTIVES

    @classmethod
    def of_sweep(cls, sweep: Mapping[str, Any]) -> "Aims":
        """A sweep that searches by balanced accuracy also weighs that in the place of accuracy."""
        defaults: tuple[str, ...] = DEFAULT_OBJECTIVES
        if sweep["search"]["metric"] == "balanced_accuracy":
            defaults = ("balanced_accuracy", *defaults[1:])
        kept = (sweep.get(key) for key in ("objectives", "require", "margins"))
        return cls(defaults=defaults).overridden(*kept)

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
            self.defaults,
        )

    def early(self, measured: Collection[str] = ()) -> "Aims":
        """For runs that are scored on the clean images only, where accuracy stands in for the rest.

        A rule stays if some run has `measured` its metric.
        """

        def clean(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(self.defaults[0] if METRICS[n].late else n for n in names))

        rules = tuple(r for r in self.rules if r.metric in measured or not METRICS[r.metric].late)
        lifted = tuple(rule.metric for rule in self.rules if rule not in rules)
        objectives = self.objectives and clean(self.objectives + lifted)
        return Aims(objectives, rules, self.margins, clean(self.defaults))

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
