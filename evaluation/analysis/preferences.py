"""What the user wants of a model: objectives, constraints and margins."""

import math
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adaptation.errors import InputError, suggest
from evaluation.metrics.definitions import METRICS
from evaluation.synthetic_anomalies import SYNTHETIC

_ACCURACIES = ("id_accuracy", "ood_accuracy", "mca")
_BALANCED = ("balanced_accuracy", "balanced_ood_accuracy", "balanced_mca")
_CALIBRATION = ("rms_corrupted_scaled", "rms_corrupted")
_ANOMALIES = ("real_anomaly_auroc", "anomaly_auroc")
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONSTRAINT = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def metric_name(name: str) -> str:
    if name not in METRICS:
        raise InputError(f'"{name}" is not a metric. {suggest(str(name), METRICS)}')
    if METRICS[name].reported_only:
        raise InputError(
            f"{name} is only reported, as a test set that chose the model would flatter it. Use "
            "id_accuracy or balanced_accuracy."
        )
    return name


class Constraint(NamedTuple):
    """A bound on a metric, such as `mca >= 0.8`."""

    metric: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Constraint":
        if not (match := _CONSTRAINT.fullmatch(text)):
            raise InputError(
                f"\"{text}\" is not a constraint. Write one like 'mca>=0.8', in quotes."
            )
        return cls(metric_name(match[1]), match[2], float(match[3]))

    def met_by(self, value: Any) -> Any:
        """Return whether a number meets the constraint, or a mask of an array's that do."""
        return _COMPARISONS[self.comparison](value, self.bound)

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.bound:.15g}"


@dataclass(frozen=True)
class Preferences:
    """The objectives to optimise, the constraints to meet, and each metric's margin.

    A margin is the smallest gap that matters. If `objectives` is None, they are those of `defaults`
    that the runs have, with a metric's variant in its place.
    """

    objectives: tuple[str, ...] | None = None
    constraints: tuple[Constraint, ...] = ()
    margins: Mapping[str, float] = field(default_factory=dict)
    defaults: tuple[str, ...] = (*_ACCURACIES, *_CALIBRATION, *_ANOMALIES)

    @classmethod
    def of_sweep(cls, sweep: Mapping[str, Any]) -> "Preferences":
        """Return a sweep's preferences.

        If it searches by balanced accuracy, all its default accuracies are balanced. Synthetic
        anomalies are no default objective, as they rank models differently from real ones.
        """
        balanced = sweep["search"]["metric"] == "balanced_accuracy"
        real = any(source["dataset"] not in SYNTHETIC for source in sweep["data"]["anomalies"])
        defaults = (*(_BALANCED if balanced else _ACCURACIES), *_CALIBRATION, *_ANOMALIES * real)
        kept = (sweep[key] for key in ("objectives", "require", "margins"))
        return cls(defaults=defaults).overridden(*kept)

    def overridden(
        self,
        objectives: Sequence[str] | None = None,
        require: Sequence[str] | None = None,
        margins: Mapping[str, float | str] | None = None,
    ) -> "Preferences":
        """Return these preferences with the given ones in their place. Margins are merged."""
        return Preferences(
            self.objectives if objectives is None else _objectives(objectives),
            self.constraints if require is None else tuple(map(Constraint.parse, _listed(require))),
            {**self.margins, **{name: _margin(name, v) for name, v in (margins or {}).items()}},
            self.defaults,
        )

    def clean_only(self, measured: Collection[str] = ()) -> "Preferences":
        """Return the preferences for runs that are evaluated on the uncorrupted sets only.

        Accuracy stands in for each metric that needs a full evaluation. A constraint on such a
        metric stays only if some run has `measured` it.
        """

        def clean(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(
                dict.fromkeys(self.defaults[0] if METRICS[n].full_only else n for n in names)
            )

        constraints = tuple(
            r for r in self.constraints if r.metric in measured or not METRICS[r.metric].full_only
        )
        lifted = tuple(
            constraint.metric for constraint in self.constraints if constraint not in constraints
        )
        objectives = self.objectives and clean(self.objectives + lifted)
        return Preferences(objectives, constraints, self.margins, clean(self.defaults))

    @property
    def named(self) -> list[str]:
        """The metrics that the user named, which the runs must therefore have."""
        return [*(self.objectives or ()), *(constraint.metric for constraint in self.constraints)]


def _listed(given: Sequence[str]) -> Sequence[str]:
    """Wrap a single string in a list, so that it is not taken for a sequence of letters."""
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
