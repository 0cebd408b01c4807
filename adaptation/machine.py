"""How much of this machine the process may use. A batch job or a container gets only a part."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# The limit's file for each controller in /proc/self/cgroup. In cgroups v2 the name is empty.
_MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def _granted(variable: str) -> list[int]:
    """Return the count that Slurm has put in a variable, in a list that is empty without one.

    Many sites do not enforce what they grant. 0 stands for a whole node.
    """
    value = os.environ.get(variable, "")
    return [int(value)] if value.isdigit() and int(value) else []


def usable_cpus() -> int:
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([bound or 1, *_granted("SLURM_CPUS_PER_TASK")])


def granted_gpus() -> int | None:
    """Return the number of GPUs that a Slurm job may use here, or None if all that it can see."""
    if "SLURM_JOB_ID" not in os.environ or "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    return sum(_granted("SLURM_GPUS_ON_NODE"))


def usable_memory(root: Path = Path("/")) -> int:
    """Return the free memory in bytes, within the limits of a Slurm job and of control groups."""
    by_cpu = [each * usable_cpus() for each in _granted("SLURM_MEM_PER_CPU")]
    granted = [2**20 * each for each in _granted("SLURM_MEM_PER_NODE") or by_cpu]
    limits, groups = [psutil.virtual_memory().available, *granted], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _MEMORY_LIMITS:
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                file = root / "sys/fs/cgroup" / controller / folder / _MEMORY_LIMITS[controller]
                with suppress(OSError, ValueError):  # It has no limit.
                    limits.append(int(file.read_text()))
    return min(limits)
