import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from orchestrator.execution.resources import (
    GB,
    MemoryEstimate,
    NodeSize,
    ResourceRequest,
    autoscaling_warning,
    choose_request,
)
from orchestrator.spec.sweep import Resources
from tests.support import planned, refusal, write_sweep

ESTIMATE = MemoryEstimate(on_cpu=4 * GB, on_gpu=2 * GB)


def sizes(nodes):
    return [NodeSize(cpus, gpus, gigabytes * GB) for cpus, gpus, gigabytes in nodes]


@pytest.mark.parametrize(
    ("asked", "nodes", "expected"),
    [
        ({}, [(8, 0, 99)], (1, 0, 8)),
        ({}, [(16, 1, 99)], (4, 0.25, 4)),
        ({}, [(0, 0, 1), (6, 2, 99), (6, 2, 99)], (1, 0.33, 12)),
        ({"cpu": 4}, [(8, 1, 99)], (4, 0.5, 2)),
        ({"gpu": 0}, [(8, 1, 99)], (1, 0, 8)),
        ({"gpu": 0.3}, [(8, 2, 99)], (1, 0.3, 6)),
        ({"gpu": 0.25, "autoscale": True}, [(0, 0, 9)], (1, 0.25, 0)),
        ({}, [(64, 0, 32)], (8, 0, 8)),
        ({"cpu": 1}, [(64, 0, 32)], (1, 0, 8)),
        ({}, [(16, 1, 5)], (4, 0.25, 2)),
        ({}, [(8, 0, 3)], (8, 0, 1)),
        ({"memory": 2}, [(64, 0, 32)], (1, 0, 16)),
    ],
)
def test_a_trials_resources_follow_the_settings_and_the_cluster(asked, nodes, expected):
    request = choose_request(Resources(**asked), sizes(nodes), ESTIMATE)
    assert (request.cpu, request.gpu, request.fitting(sizes(nodes))) == expected


@pytest.mark.parametrize("asked", [{"cpu": 9}, {"gpu": 0.25}, {"memory": 17}])
def test_a_request_that_fits_no_node_is_refused(asked):
    with pytest.raises(InputError, match="fits no node"):
        choose_request(Resources(**asked), sizes([(8, 0, 16)] * 2), ESTIMATE)


@pytest.mark.parametrize(
    ("gpu", "gpus", "warned"), [(None, 0, True), (None, 1, False), (0, 0, False)]
)
def test_autoscaling_that_would_ask_for_no_gpu_by_default_is_warned_of(gpu, gpus, warned):
    asked = Resources(autoscale=True, gpu=gpu)
    request = choose_request(asked, sizes([(8, gpus, 16)]), ESTIMATE)
    assert bool(autoscaling_warning(request, asked)) == warned


@given(st.integers(1, 200), st.integers(2, 900), st.integers(1, 200))
def test_more_memory_halves_the_workers_until_one_is_left(cpus, gigabytes, workers):
    nodes = sizes([(cpus, 0, gigabytes)])
    request = ResourceRequest(1, 0, GB)
    workers = min(workers, request.fitting(nodes))
    while workers > 1:
        request, workers = request.with_more_memory(nodes, workers), workers // 2
        assert request.fitting(nodes) == workers
    assert request.with_more_memory(nodes, 1) == request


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
