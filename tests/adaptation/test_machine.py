import os

import pytest

from adaptation.machine import granted_gpus, usable_cpus, usable_memory


def test_only_the_cpus_that_the_process_is_bound_to_count():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(allowed)])
        assert usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("line", "job", "step"),
    [
        ("0::/job/step", "job/memory.max", "job/step/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes", "memory/job/step/unlimited"),
    ],
)
def test_a_batch_jobs_limit_on_memory_counts(line, job, step, tmp_path):
    assert usable_memory(tmp_path) > 5000
    files = {"proc/self/cgroup": f"2:cpu:/other\n{line}\n"}
    for name, text in (
        files | {f"sys/fs/cgroup/{job}": "5000\n", f"sys/fs/cgroup/{step}": "max\n"}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == 5000


def test_only_the_cpus_that_slurm_grants_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cpus() == 1


@pytest.mark.parametrize("variable", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_only_the_memory_that_slurm_grants_counts(variable, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv(variable, "3")
    assert usable_memory() == 3 * 2**20
    monkeypatch.setenv(variable, "0")  # The whole node.
    assert usable_memory() > 3 * 2**20


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"SLURM_JOB_ID": "1"}, 0),
        ({"SLURM_JOB_ID": "1", "SLURM_GPUS_ON_NODE": "2"}, 2),
        ({"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "3"}, None),
    ],
)
def test_a_slurm_job_uses_no_gpu_that_it_was_not_granted(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert granted_gpus() == expected
