"""How much of this machine the process may use. A batch job or a container gets only a part."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# By the controller that /proc/self/cgroup names, which is none in the second version of cgroups.
_MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_memory(root: Path = Path("/")) -> int:
    """The bytes that are free, within the limits of its control group and those above."""
    limits, groups = [psutil.virtual_memory().available], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _MEMORY_LIMITS:
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                file = root / "sys/fs/cgroup" / controller / folder / _MEMORY_LIMITS[controller]
                with suppress(OSError, ValueError):  # It has no limit.
                    limits.append(int(file.read_text()))
    return min(limits)
