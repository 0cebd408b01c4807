import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from orchestrator.execution.resources import GB, Footprint, Share, Size, choose_share, doubt_about
from orchestrator.spec.sweep import Resources
from tests.support import cli, planned, write_sweep

FOOTPRINT = Footprint(on_cpu=4 * GB, on_gpu=2 * GB)


def sizes(nodes):
    return [Size(cpus, gpus, gigabytes * GB) for cpus, gpus, gigabytes in nodes]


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
        ({}, [(64, 0, 32)], (1, 0, 8)),
        ({}, [(16, 1, 5)], (4, 0.25, 2)),
        ({}, [(8, 0, 3)], (1, 0, 1)),
        ({"memory": 2}, [(64, 0, 32)], (1, 0, 16)),
    ],
)
def test_shares_follow_the_request_and_the_cluster(asked, nodes, expected):
    share = choose_share(Resources(**asked), sizes(nodes), FOOTPRINT)
    assert (share.cpu, share.gpu, share.fitting(sizes(nodes))) == expected


@pytest.mark.parametrize("asked", [{"cpu": 9}, {"gpu": 0.25}, {"memory": 17}])
def test_a_request_that_fits_no_node_is_refused(asked):
    with pytest.raises(InputError, match="fits no node"):
        choose_share(Resources(**asked), sizes([(8, 0, 16)] * 2), FOOTPRINT)


@pytest.mark.parametrize(
    ("gpu", "gpus", "doubted"), [(None, 0, True), (None, 1, False), (0, 0, False)]
)
def test_autoscaling_that_would_ask_for_no_gpu_unbidden_is_doubted(gpu, gpus, doubted):
    asked = Resources(autoscale=True, gpu=gpu)
    share = choose_share(asked, sizes([(8, gpus, 16)]), FOOTPRINT)
    assert ("Set resources.gpu" in (doubt_about(share, asked) or "")) == doubted


@given(st.integers(1, 200), st.integers(2, 900), st.integers(1, 200))
def test_more_memory_halves_the_workers_until_one_is_left(cpus, gigabytes, workers):
    nodes = sizes([(cpus, 0, gigabytes)])
    share = Share(1, 0, GB)
    workers = min(workers, share.fitting(nodes))
    while workers > 1:
        share, workers = share.with_more_memory(nodes, workers), workers // 2
        assert share.fitting(nodes) == workers
    assert share.with_more_memory(nodes, 1) == share


def test_fine_tuning_takes_more_memory_than_probing_except_on_a_gpu(data, tmp_path):
    def footprint(protocol):
        changes = {"grid": {"protocols": [protocol]}, "precision": "fp32"}
        file = write_sweep(tmp_path / "s.yaml", data, **changes)
        ingest, _, schedule = planned(file, tmp_path / "out")
        return Footprint.of(schedule.graph.steps.values(), ingest.weight_bytes)

    probing, tuning = footprint("LP"), footprint("FT")
    assert probing.on_cpu < tuning.on_cpu and probing.on_gpu == tuning.on_gpu


@pytest.mark.parametrize("address", ["ray://127.0.0.1:1", "auto"])
def test_ray_client_is_refused_before_any_work(address, data, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:1")
    file, out = write_sweep(tmp_path / "s.yaml", data), tmp_path / "out"
    refused = cli("run", file, "--address", address, "--out", out)
    assert refused.exit_code == 2 and "ray job submit" in refused.stderr and not out.exists()
