from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from orchestrator.execution.node import Node
from orchestrator.execution.resources import GB, MemoryEstimate, NodeSize, requests_on, require_room
from orchestrator.spec.sweep import Resources
from tests.support import planned, refusal, write_sweep

ESTIMATE = MemoryEstimate(on_cpu=4 * GB, on_gpu=2 * GB)


def size_of(cpus, gpus, gigabytes):
    return NodeSize(cpus, gpus, gigabytes * GB)


@pytest.mark.parametrize(
    ("asked", "node", "expected"),
    [
        ({}, (8, 0, 99), {(1, 0): 8}),
        ({}, (0, 0, 9), {}),
        ({}, (16, 1, 99), {(3, 0.25): 4, (1, 0): 4}),
        ({}, (4, 1, 99), {(1, 0.33): 3, (1, 0): 1}),
        ({}, (1, 1, 99), {(1, 1): 1, (0, 0): 1}),
        ({"cpu": 4}, (8, 1, 99), {(4, 0.5): 2, (0, 0): 1}),
        ({"gpu": 0}, (8, 1, 99), {(1, 0): 8}),
        ({"gpu": 0.3}, (8, 2, 99), {(1, 0.3): 6, (1, 0): 2}),
        ({"gpu": 0.25}, (2, 0, 99), {(1, 0): 2}),
        ({}, (64, 0, 32), {(8, 0): 8}),
        ({"cpu": 1}, (64, 0, 32), {(1, 0): 8}),
        ({}, (16, 1, 7), {(3, 0.25): 2, (1, 0): 1}),
        ({}, (8, 0, 3), {(8, 0): 1}),
        ({"memory": 2}, (64, 0, 32), {(1, 0): 16}),
    ],
)
def test_the_workers_of_a_node_follow_its_size_and_the_settings(asked, node, expected):
    requests = requests_on(size_of(*node), Resources(**asked), ESTIMATE)
    assert Counter((request.cpu, request.gpu) for request in requests) == expected


@given(
    st.tuples(st.integers(1, 200), st.integers(0, 8), st.integers(1, 900)),
    st.sampled_from([None, 0.5, 1, 3]),
    st.sampled_from([None, 0, 0.1, 0.3, 1]),
    st.sampled_from([None, 0.7, 5.5]),
)
def test_a_nodes_workers_fit_on_it_together_and_one_holds_no_gpu(node, cpu, gpu, memory):
    size = size_of(*node)
    requests = requests_on(size, Resources(cpu=cpu, gpu=gpu, memory=memory), ESTIMATE)
    for name, own in zip(("CPU", "GPU", "memory"), size, strict=True):
        assert sum(request.bundle.get(name, 0) for request in requests) <= own + 1e-6
    assert all(request.bundle for request in requests)
    assert not requests or not requests[-1].gpu


@pytest.mark.parametrize("asked", [{"cpu": 9}, {"gpu": 0.25}, {"memory": 17}])
def test_a_request_that_fits_no_node_is_refused(asked):
    size, asked = size_of(8, 0, 16), Resources(**asked)
    with pytest.raises(InputError, match="fits no node"):
        require_room(requests_on(size, asked, ESTIMATE), asked, [size])


@given(st.integers(1, 200), st.integers(2, 900), st.integers(1, 200))
def test_more_memory_halves_the_workers_until_one_is_left(cpus, gigabytes, workers):
    node = Node("a", size_of(cpus, 0, gigabytes), Resources(memory=1), ESTIMATE)
    workers = min(workers, len(node.requests))
    while workers > 1:
        assert node.give_more_memory(node.requests[0], workers)
        workers //= 2
        assert len(node.requests) == workers
    assert node.give_more_memory(node.requests[0], 1) is None


def test_fine_tuning_takes_more_memory_than_probing_except_on_a_gpu(data, tmp_path):
    def memory_estimate(protocol):
        changes = {"grid": {"protocols": [protocol]}, "precision": "fp32"}
        file = write_sweep(tmp_path / "s.yaml", data, **changes)
        ingest, _, schedule = planned(file, tmp_path / "out")
        return MemoryEstimate.of(schedule.graph.steps.values(), ingest)

    probing, tuning = memory_estimate("LP"), memory_estimate("FT")
    assert probing.on_cpu < tuning.on_cpu
    assert probing.on_gpu == tuning.on_gpu


@pytest.mark.parametrize("address", ["ray://127.0.0.1:1", "auto"])
def test_ray_client_is_refused_before_any_work(address, data, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:1")
    file, out = write_sweep(tmp_path / "s.yaml", data), tmp_path / "out"
    assert "ray job submit" in refusal("run", file, "--address", address, "--out", out)
    assert not out.exists()
