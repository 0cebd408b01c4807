"""The budget and the estimate, on plans whose steps take made-up times."""

import heapq
import time

import numpy as np
import pytest

from adaptation import InputError
from adaptation.models.backbones import Workload
from orchestrator.planning.budget import Budget
from orchestrator.planning.durations import DurationModel
from orchestrator.planning.progress import ProgressMeter
from tests.orchestrator.planning.dry_run import record, scheduled

BACKBONES = "backbone=[{name: a}, {name: b}, {name: c}]"
SMALL = BACKBONES, "grid={augmentations: [mixup], seeds: [0, 1]}", "ft.lr=[1e-5, 1e-4]"
SECONDS_AN_IMAGE = 0.002, 0.01, 0.06


@pytest.fixture
def clock(monkeypatch):
    """A list whose one item is the time."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def play(schedule, budget, clock, slots=2):
    """Yields each step as it ends, with the progress then. Rates differ by backbone and by kind."""
    guesses = (Workload(flops=flops, activation_bytes=0) for flops in (1, 8, 20))
    keys = dict.fromkeys(run.model.network.weights.key for run in schedule.graph.runs)
    durations = DurationModel(schedule, dict(zip(keys, guesses, strict=False)))
    rng, running = np.random.default_rng(0), []
    meter = ProgressMeter(schedule, durations)
    while True:
        while len(running) < slots and (step := budget.start(schedule, durations)):
            weights = step.weights_used
            rate = SECONDS_AN_IMAGE[int(weights.backbone.digest)] if weights else 0.001
            rate *= (0.7 if step.backpropagates else 1) * rng.uniform(0.9, 1.1)
            seconds = 0 if step.on_driver else 0.3 + step.cost * rate
            heapq.heappush(running, (clock[0] + seconds, step.key, step, seconds))
        if not running:
            return
        meter.read(slots, None)
        clock[0], _, step, seconds = heapq.heappop(running)
        schedule.finish(record(step).model_copy(update={"seconds": seconds}))
        yield step, meter.read(slots, None)


@pytest.mark.parametrize("race", ["false", "true"])
def test_after_the_first_tenth_the_time_left_is_within_a_factor_of_two(clock, race):
    readings = [each for _, each in play(scheduled(*SMALL, f"race={race}"), Budget(), clock)]
    midway = [each for each in readings if 0.1 < each.seconds / clock[0] < 0.95]
    ratios = [each.seconds_left / (clock[0] - each.seconds) for each in midway]
    assert len(ratios) > 20
    assert min(ratios) > 0.5
    assert max(ratios) < 2


@pytest.mark.parametrize("seconds", [100, 400])
def test_a_budget_starts_only_what_fits_and_more_of_it_ends_as_no_budget_does(clock, seconds):
    schedule = scheduled(*SMALL, "ft.epochs=1", "grid.seeds=[0, 1, 2, 3, 4, 5]")
    done = [step for step, _ in play(schedule, Budget(seconds), clock)]
    assert 0.7 * seconds < clock[0] <= seconds
    assert not schedule.done
    assert [step.kind for step in done].count("preview") == 3
    done += [step for step, _ in play(schedule, Budget(), clock)]
    assert sorted(step.key for step in done) == sorted(schedule.graph.steps)


def test_the_first_answer_may_run_a_little_over_and_nothing_else_starts(clock):
    done = [step for step, _ in play(scheduled(*SMALL), Budget(1, began=-1), clock)]
    assert "preview" in {step.kind for step in done}
    assert clock[0] < 60
    assert not {"finetune", "corrupted", "evaluate"} & {step.kind for step in done}


def test_no_step_runs_beside_one_that_measures_latency(clock):
    schedule = scheduled(*SMALL)
    beside = [set(schedule.running) for s, _ in play(schedule, Budget(), clock, 8) if s.exclusive]
    assert beside == [set()] * 3


@pytest.mark.parametrize(("text", "seconds"), [("20m", 1200), ("1h 30min", 5400), ("1.5S", 1.5)])
def test_a_budget_is_a_time_with_its_unit(text, seconds):
    assert Budget.parse(text, 0).seconds == seconds


@pytest.mark.parametrize("text", ["20", "", "0m", "-5m", "5ms", "soon", "1,5h"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="such as 90s, 20m"):
        Budget.parse(text, 0)
