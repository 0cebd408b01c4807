from itertools import count

import pytest

from orchestrator.execution.resources import GB, NodeSize, ResourceRequest
from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.execution.worker_pool import WorkerPool
from orchestrator.planning.budget import Budget
from orchestrator.store.records import Record
from orchestrator.worker.diagnosis import LOST, NO_MEMORY
from tests.support import planned, start_training, write_sweep

NAMES = map(str, count())


@pytest.fixture
def new_pool(data, tmp_path):
    """Makes (a pool, its warnings) for a sweep in which a hundred steps are ready."""
    changes = {"precision": "fp32", "grid": {"protocols": ["FT"], "seeds": list(range(100))}}
    file = write_sweep(tmp_path / "s.yaml", data, **changes)
    ingest, store, schedule = planned(file, tmp_path / "out")
    schedule.retry(start_training(schedule).key)

    def make(request, node, private=True):
        dispatcher, warnings = Dispatcher(schedule, store, ingest, Budget()), []
        return WorkerPool(dispatcher, request, lambda: [node], private, warnings.append), warnings

    return make


def starting(pool):
    """The trials of all the workers that it now wants to start."""
    trials = []
    while assignment := pool.next(name := next(NAMES)):
        assert assignment.step is None
        trials.append(name)
    return trials


def at_work(pool):
    """Those workers, up, and each with a step."""
    assignments = {}
    for trial in starting(pool):
        pool.started(trial)
        assert pool.should_stop_idling(trial)
        pool.freed(trial, worked=False)
        name = next(NAMES)
        assignments[name] = pool.next(name)
    return assignments


def test_a_lack_of_gpu_memory_doubles_the_request_and_only_a_whole_gpu_fails_a_step(new_pool):
    pool, warnings = new_pool(ResourceRequest(1, 0.25), NodeSize(8, 1, 99 * GB))
    records, rounds = pool.dispatcher.schedule.records, []
    while not (failed := [record for record in records.values() if record.status == "failed"]):
        assignments = at_work(pool)
        rounds.append([assignment.request.gpu for assignment in assignments.values()])
        for trial in assignments:
            pool.reported(trial, TrialOutcome("gpu memory", "CUDA out of memory"))
            pool.lost(trial, TrialOutcome("error"))
    assert rounds == [[0.25] * 4, [0.5] * 2, [1], [1]]
    assert [record.error for record in failed] == ["CUDA out of memory"]
    assert len(warnings) == 2
    assert pool.slots == 1


def test_workers_that_are_killed_together_for_memory_halve_the_pool_once(new_pool):
    pool, warnings = new_pool(ResourceRequest(1, 0, GB), NodeSize(8, 0, 32 * GB))
    for trial in at_work(pool):
        pool.lost(trial, TrialOutcome("memory", NO_MEMORY))
    assert len(at_work(pool)) == 4
    assert len(warnings) == 1
    assert "resources.memory: 7.1" in warnings[0]


@pytest.mark.parametrize(("private", "slots"), [(True, [8, 3]), (False, [8, 8])])
def test_deaths_that_repeat_on_one_machine_are_taken_for_a_lack_of_memory(new_pool, private, slots):
    """Seven are left at the second death, and they are halved."""
    pool, _ = new_pool(ResourceRequest(1, 0, GB), NodeSize(8, 0, 32 * GB), private)
    for trial, expected in zip(at_work(pool), slots, strict=False):
        pool.lost(trial, TrialOutcome("lost", LOST))
        assert pool.slots == expected


def test_workers_that_cannot_start_end_the_run_unless_others_are_up(new_pool):
    pool, warnings = new_pool(ResourceRequest(1, 0), NodeSize(4, 0, 32 * GB), private=False)
    broken, (sound, *others) = TrialOutcome("error", "ImportError: no torch"), starting(pool)
    pool.started(sound)
    for _ in range(8):
        for trial in others:
            pool.lost(trial, broken)
        others = starting(pool)
    assert len(warnings) == 1
    assert "no torch" in warnings[0]
    pool.lost(sound, TrialOutcome("lost", LOST))
    with pytest.raises(OSError, match=r"no worker can start\. ImportError: no torch"):
        pool.lost(others[0], broken)


def test_autoscaling_limits_the_trials_that_wait_and_not_those_that_run(new_pool):
    pool, _ = new_pool(ResourceRequest(1, 0.25, autoscale=True), NodeSize(0, 0, GB), private=False)
    ready = len(list(pool.dispatcher.startable()))
    assert len(at_work(pool)) == 64
    assert len(starting(pool)) == ready - 64 > 0


def test_latency_is_not_measured_while_another_worker_imports_torch(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, precision="fp32")
    ingest, store, schedule = planned(file, tmp_path / "out")
    while not next(schedule.startable()).exclusive:
        schedule.finish(Record(key=schedule.start().key, status="diverged"))
    dispatcher = Dispatcher(schedule, store, ingest, Budget())
    pool = WorkerPool(dispatcher, ResourceRequest(1, 0), lambda: [NodeSize(2, 0, GB)], True, print)
    first, second = starting(pool)
    pool.started(first)
    assert not pool.should_stop_idling(first)
    pool.started(second)
    assert pool.should_stop_idling(first)
