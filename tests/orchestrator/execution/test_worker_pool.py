from collections import Counter

import pytest

from orchestrator.execution.resources import GB, MemoryEstimate, NodeSize
from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.execution.worker_pool import WorkerPool
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.spec.sweep import Resources
from orchestrator.store.records import Record
from orchestrator.worker.diagnosis import LOST, NO_MEMORY, diagnose
from tests.support import planned, start_training, write_sweep

SEEDS = {"protocols": ["FT"], "seeds": list(range(100))}
CPUS, GPU = NodeSize(8, 0, 32 * GB), NodeSize(8, 1, 99 * GB)


@pytest.fixture
def new_pool(data, tmp_path):
    """Makes (a pool, its warnings) for a sweep in which a hundred steps are ready."""

    def make(nodes, asked=None, private=False, begun=True, **changes):
        changes = {"precision": "fp32", "grid": SEEDS} | changes
        file = write_sweep(tmp_path / "s.yaml", data, **changes)
        ingest, store, schedule = planned(file, tmp_path / "out")
        if begun:
            schedule.retry(start_training(schedule).key)
            while not all(step.kind == "finetune" for step in schedule.ready()):
                other = next(step for step in schedule.ready() if step.kind != "finetune")
                schedule.revise({other.key: Record(key=other.key, status="diverged")})
        dispatcher, observer, warnings = (
            Dispatcher(schedule, store, ingest, Budget()),
            Observer(),
            [],
        )
        observer.warn, asked = warnings.append, Resources(**asked or {})
        pool = WorkerPool(dispatcher, asked, MemoryEstimate(GB, GB), private, observer)
        pool.set_nodes(nodes)
        return pool, warnings

    return make


def at_work(pool):
    """Start all the workers that the pool wants, and return those that then get a step."""
    pool.shrink()
    for worker in pool.grow():
        pool.finished(worker, None)
    return list(iter(pool.assign, None))


def age(pool):
    for worker in pool.workers:
        worker.since -= 60


def test_a_lack_of_gpu_memory_doubles_the_request_and_only_a_whole_gpu_fails_a_step(new_pool):
    pool, warnings = new_pool({"a": GPU}, {"gpu": 0.25})
    records, rounds = pool.dispatcher.schedule.records, []
    while not (failed := [record for record in records.values() if record.status == "failed"]):
        workers = at_work(pool)
        rounds.append([worker.request.gpu for worker in workers])
        for worker in workers:
            pool.finished(worker, TrialOutcome("gpu memory", "CUDA out of memory"))
    assert rounds == [[0.25] * 4, [0.5] * 2, [1], [1]]
    assert [record.error for record in failed] == ["CUDA out of memory"]
    assert len(warnings) == 2


def test_a_gpu_that_allows_one_process_gets_one_trial_and_fails_no_step(new_pool):
    pool, warnings = new_pool({"a": GPU})
    error = "torch.AcceleratorError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"
    for worker in at_work(pool):
        pool.finished(worker, TrialOutcome(diagnose(error).kind, error))
    assert [worker.request.gpu for worker in at_work(pool)] == [1]
    assert ["set resources.gpu: 1." in warning for warning in warnings] == [True]


def test_workers_that_are_killed_together_for_memory_halve_their_own_node_once(new_pool):
    pool, warnings = new_pool({"a": CPUS, "b": CPUS})
    for worker in at_work(pool):
        if worker.node.name == "a":
            pool.lost(worker, TrialOutcome("memory", NO_MEMORY))
    at_work(pool)
    assert Counter(worker.node.name for worker in pool.workers) == {"a": 4, "b": 8}
    assert len(warnings) == 1
    assert "resources.memory: 7.1" in warnings[0]


@pytest.mark.parametrize("private", [True, False])
def test_deaths_that_repeat_on_a_live_node_are_taken_for_a_lack_of_memory(new_pool, private):
    """Seven are left at the second death, and they are halved."""
    pool, _ = new_pool({"a": CPUS}, private=private)
    for worker, expected in zip(at_work(pool), [8, 3], strict=False):
        pool.lost(worker, TrialOutcome("lost", LOST))
        assert len(pool.requests) == expected


def test_a_node_that_leaves_loses_only_its_running_steps(new_pool):
    pool, warnings = new_pool({"a": CPUS, "b": CPUS})
    workers = at_work(pool)
    lost = {worker.step.key for worker in workers if worker.node.name == "a"}
    pool.set_nodes({"b": CPUS, "c": CPUS})
    for worker in workers:
        if worker.node.name == "a":
            pool.lost(worker, TrialOutcome("lost", LOST))
    assert {(w.node.name, w.step.key) for w in at_work(pool)} == {("c", key) for key in lost}
    assert not warnings


def test_nodes_that_join_get_workers_of_their_own_size(new_pool):
    pool, _ = new_pool({"small": NodeSize(2, 0, 8 * GB)})
    assert len(at_work(pool)) == 2
    pool.set_nodes({"small": NodeSize(2, 0, 8 * GB), "large": CPUS})
    assert [worker.node.name for worker in at_work(pool)] == ["large"] * 8


def test_training_moves_to_a_gpu_that_joins_and_back_when_it_leaves(new_pool):
    pool, _ = new_pool({"a": CPUS})
    pool.set_nodes({"a": CPUS, "b": GPU})
    assert [worker.request.gpu for worker in at_work(pool)] == [0.25] * 4
    pool.set_nodes({"a": CPUS})
    assert [worker.request.gpu for worker in at_work(pool)] == [0] * 8


def test_corruptions_hold_no_gpu(new_pool):
    pool, _ = new_pool({"a": GPU}, begun=False, data={"corruptions": {"limit": 4}})
    schedule, held = pool.dispatcher.schedule, set()
    while workers := at_work(pool):
        for worker in workers:
            held.add((worker.step.kind, worker.has_gpu))
            pool.dispatcher.store.put(
                Record(key=worker.step.key, status="diverged", folder=f"{worker.step.key}.")
            )
            pool.finished(worker, TrialOutcome("recorded"))
    assert schedule.done
    assert {has_gpu for kind, has_gpu in held if kind == "corrupted"} == {False}
    assert {has_gpu for kind, has_gpu in held if kind in ("finetune", "features")} == {True}


def test_workers_that_cannot_start_end_the_run_unless_another_node_works(new_pool):
    pool, warnings = new_pool({"a": CPUS, "b": CPUS})
    broken = TrialOutcome("error", "ImportError: no torch")
    for _ in range(8):
        for worker in pool.grow():
            if worker.node.name == "a":
                pool.lost(worker, broken)
    assert len(warnings) == 1
    assert "no torch" in warnings[0]
    with pytest.raises(OSError, match=r"no worker can start\. ImportError: no torch"):
        for _ in range(5):
            for worker in [*pool.workers, *pool.grow()]:
                pool.lost(worker, broken)


def test_workers_are_asked_for_on_another_node_if_the_first_is_taken(new_pool):
    pool, _ = new_pool({"a": CPUS, "b": CPUS}, grid={"protocols": ["FT"]})
    (first,) = pool.grow()
    assert not pool.grow()
    age(pool)
    assert {worker.node.name for worker in [first, *pool.grow()]} == {"a", "b"}


@pytest.mark.parametrize(("private", "left"), [(True, 8), (False, 0)])
def test_idle_workers_go_unless_the_ray_is_private(new_pool, private, left):
    pool, _ = new_pool({"a": CPUS}, private=private)
    for worker in pool.grow():
        pool.finished(worker, None)
    assert not pool.shrink()
    age(pool)
    pool.shrink()
    assert len(pool.workers) == left


def test_the_first_request_to_an_autoscaler_does_not_wait_for_the_hardware_step(new_pool):
    asked = {"autoscale": True, "gpu": 0.25}
    pool, _ = new_pool({}, asked, begun=False, precision="auto")
    first = pool.shortfall()
    schedule = pool.dispatcher.schedule
    hardware = schedule.start()
    schedule.finish(Record(key=hardware.key, status="complete", result={"precision": "bf16"}))
    assert first == pool.shortfall()
    assert [(request.gpu, count >= 100) for request, count in first.items()] == [(0.25, True)]


def test_an_autoscaler_is_asked_only_for_what_the_nodes_lack(new_pool):
    pool, _ = new_pool({"a": CPUS}, {"autoscale": True})
    assert pool.shortfall().total() == 92
    at_work(pool)
    assert pool.shortfall().total() == 92


def test_latency_is_not_measured_while_another_worker_imports_torch(new_pool):
    pool, _ = new_pool({"a": NodeSize(2, 0, 9 * GB)}, private=True, begun=False)
    schedule = pool.dispatcher.schedule
    while not next(schedule.startable()).exclusive:
        schedule.finish(Record(key=schedule.start().key, status="diverged"))
    first, second = pool.grow()
    pool.finished(first, None)
    assert pool.assign() is None
    pool.finished(second, None)
    assert pool.assign().step.exclusive
