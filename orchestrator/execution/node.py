"""A node of the cluster: the workers that it has room for, and what its failures have shown."""

from typing import NamedTuple

from orchestrator.execution.resources import (
    GB,
    MemoryEstimate,
    NodeSize,
    ResourceRequest,
    requests_on,
)
from orchestrator.spec.sweep import Resources


class NodeName(NamedTuple):
    """A node's address and Ray's ID for it. Several nodes may share an address."""

    address: str
    id: str

    def __str__(self) -> str:
        return f"{self.address}/{self.id[:8]}"


class Node:
    """A live node that has passed its checks. `requests` has one for each worker that it can hold.

    `deaths` counts its workers that have died. `failed_starts` counts the times in a row that its
    workers could not start, and those that were started together count once.
    """

    def __init__(
        self, name: NodeName, size: NodeSize, asked: Resources, estimate: MemoryEstimate
    ) -> None:
        self.name, self.size, self._asked, self._estimate = name, size, asked, estimate
        self.requests = requests_on(size, asked, estimate)
        self.deaths = self.failed_starts = 0

    def give_more_gpu(self, failed: ResourceRequest, gpu: float) -> str | None:
        """Raise its workers' fraction of a GPU. Returns the new setting, or None if it stays."""
        return self._change(failed, "gpu", min(gpu, 1)) if 0 < failed.gpu < 1 else None

    def give_more_memory(self, failed: ResourceRequest, workers: int) -> str | None:
        """Halve its number of `workers`. Returns the new setting, or None if it stays."""
        if (workers := min(workers, len(self.requests))) <= (2 if self.requests[0].gpu else 1):
            return None
        # Half a worker's share is left over, so that the setting also suits nodes that are alike.
        return self._change(failed, "memory", self.size.memory / GB / (workers // 2 + 0.5))

    def _change(self, failed: ResourceRequest, key: str, value: float) -> str | None:
        """Change a setting, unless the worker that `failed` started before an earlier change."""
        if failed not in self.requests:
            return None
        self._asked = self._asked.model_copy(update={key: value})
        self.requests = requests_on(self.size, self._asked, self._estimate)
        return f"resources.{key}: {round(value, 1 if key == 'memory' else 3):g}"
