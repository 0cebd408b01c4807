"""How much of this machine the process may use. A batch job or a container gets only a part."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# The limit's file for each controller in /proc/self/cgroup. In cgroups v2 the name is empty.
_MEMORY_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_memory(root: Path = Path("/")) -> int:
    """Return the free memory in bytes, within the limits of the process's control groups."""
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
