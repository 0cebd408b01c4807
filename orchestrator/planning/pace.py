"""How long a step should take, learnt from the finished steps that are most like it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from adaptation.keys import Step
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import Latency

_OVERHEAD = 30  # What any step costs, in the units of `Step.cost`.
_HANDOVER = 0.3  # Seconds that a slot idles between two steps.
_STALE = 0.01  # The weight of a step from before this run, which may have had other hardware.


class Pace:
    """A rate for each backbone and kind of step. Until one has finished, wider classes stand in."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._earlier = schedule, set(schedule.records)
        self._learnt_from: int | None = None
        self._costs: dict[tuple[str, bool], float] = {}

    def seconds(self, step: Step) -> float | None:
        """None while no step that is at all like it has finished."""
        if self._learnt_from != len(self._schedule.records):
            self._learn()
        for kin, cost in self._kin(step):
            if kin in self._rates:
                return self._rates[kin] * cost + _HANDOVER
        return None

    def _learn(self) -> None:
        graph, records = self._schedule.graph, self._schedule.records
        done = [
            (step, records[key])
            for key, step in graph.steps.items()
            if key in records and records[key].status == "complete" and not step.on_driver
        ]
        self._latencies = {
            step.network.weights.key: record.result["metrics"]["latency_ms"]
            for step, record in done
            if isinstance(step, Latency)
        }
        planned = graph.steps.keys() | graph.guesses.keys()
        self._previews = {
            run.score.key: run.preview
            for run in graph.runs
            if run.preview is not run.score and run.preview.key in planned
        }
        seconds: dict[Hashable, float] = defaultdict(float)
        costs: dict[Hashable, float] = defaultdict(float)
        for step, record in done:
            stale = step.key in self._earlier
            if not (stale and step.parts):  # Which of its parts it did is not known.
                for kin, cost in self._kin(step):
                    seconds[kin] += (record.seconds or 0) * (_STALE if stale else 1)
                    costs[kin] += cost * (_STALE if stale else 1)
        self._rates = {kin: seconds[kin] / costs[kin] for kin in costs}
        self._learnt_from = len(records)

    def _kin(self, step: Step) -> Iterator[tuple[Hashable, float]]:
        """Its classes, the narrowest first, each with its cost in the units of that class."""
        cost = self._cost(step)
        if step.through is None:
            yield step.kind, cost
            yield "without a backbone", cost
            return
        weights = step.through.key
        yield (weights, step.kind), cost
        yield (weights, step.backpropagates), cost
        yield weights, cost
        yield "any backbone", cost * self._latencies.get(weights, 1)

    def _cost(self, step: Step) -> float:
        """Without the parts that an earlier run did, or that its preview does."""
        preview = self._previews.get(step.key)
        if (step.key, bool(preview)) not in self._costs:
            shared = {part.key for part in preview.parts} if preview else set()
            parts = (p for p in step.parts if p.key in shared or p.key in self._earlier)
            self._costs[step.key, bool(preview)] = step.cost - sum(part.cost for part in parts)
        return self._costs[step.key, bool(preview)] + _OVERHEAD
