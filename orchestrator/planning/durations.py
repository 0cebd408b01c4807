"""Predicting how long a step takes, from the finished steps that are most like it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from adaptation.keys import Step
from adaptation.models.backbones import Workload
from orchestrator.planning.schedule import Schedule

_OVERHEAD = 30  # What any step costs, in the units of `Step.cost`.
_HANDOVER = 0.3  # Seconds that a slot idles between two steps.
# Fitting the rates reads every record, so it waits until their number changes by this fraction.
_RELEARN_FRACTION = 0.005
_STALE = 0.01  # The weight of a step from before this run, which may have had other hardware.


class DurationModel:
    """Predicts seconds from a step's cost, with a rate for each backbone and kind of step.

    Until a step of that backbone and kind has finished, the rate of a wider category is used.
    `workloads`, by the key of each backbone's weights, carry a rate from one backbone to another.
    """

    def __init__(self, schedule: Schedule, workloads: Mapping[str, Workload]) -> None:
        self._workloads = workloads
        self._schedule, self._earlier = schedule, set(schedule.records)
        self._learnt_from = -1
        self._costs: dict[tuple[str, bool], float] = {}

    def seconds(self, step: Step) -> float | None:
        """Return the step's predicted seconds, or None if no comparable step has finished."""
        if (
            abs(len(self._schedule.records) - self._learnt_from)
            > _RELEARN_FRACTION * self._learnt_from
        ):
            self._learn()
        for category, cost in self._categories(step):
            if category in self._rates:
                return self._rates[category] * cost + _HANDOVER
        return None

    def _learn(self) -> None:
        graph, records = self._schedule.graph, self._schedule.records
        done = [
            (step, records[key])
            for key, step in graph.steps.items()
            if key in records and records[key].status == "complete" and not step.on_driver
        ]
        planned = graph.steps.keys() | graph.provisional.keys()
        self._clean_evals = {
            run.evaluation.key: run.clean_eval
            for run in graph.runs
            if run.clean_eval is not run.evaluation and run.clean_eval.key in planned
        }
        seconds: dict[Hashable, float] = defaultdict(float)
        costs: dict[Hashable, float] = defaultdict(float)
        for step, record in done:
            stale = step.key in self._earlier
            if not (stale and step.substeps):  # It may have skipped some substeps.
                for category, cost in self._categories(step):
                    seconds[category] += (record.seconds or 0) * (_STALE if stale else 1)
                    costs[category] += cost * (_STALE if stale else 1)
        self._rates = {category: seconds[category] / costs[category] for category in costs}
        self._learnt_from = len(records)

    def _categories(self, step: Step) -> Iterator[tuple[Hashable, float]]:
        """Yield the step's categories, the narrowest first, each with the step's cost in it."""
        cost = self._cost(step)
        if step.weights_used is None:
            yield step.kind, cost
            yield "without a backbone", cost
            return
        weights = step.weights_used.key
        yield (weights, step.kind), cost
        yield (weights, step.backpropagates), cost
        yield weights, cost
        effort = sum(self._workloads[each.key].effort for each in step.weights_used.stored_in)
        yield "any backbone", cost * effort

    def _cost(self, step: Step) -> float:
        """Return the step's cost, less any substeps that are done elsewhere."""
        clean_eval = self._clean_evals.get(step.key)
        if (step.key, bool(clean_eval)) not in self._costs:
            shared = {substep.key for substep in clean_eval.substeps} if clean_eval else set()
            substeps = (p for p in step.substeps if p.key in shared or p.key in self._earlier)
            self._costs[step.key, bool(clean_eval)] = step.cost - sum(s.cost for s in substeps)
        return self._costs[step.key, bool(clean_eval)] + _OVERHEAD
