"""Asking Ray's autoscaler for more nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from orchestrator.execution.ray.nodes import NODE_LABEL
from orchestrator.execution.resources import ResourceRequest


class Demand:
    """Pending placement groups, which stand for the steps that the known nodes have no room for.

    They end with the driver, however that ends. A standing `request_resources` would not, and would
    keep paid machines up.
    """

    def __init__(self) -> None:
        self._groups: dict[ResourceRequest, list[PlacementGroup]] = defaultdict(list)
        self._known: frozenset[str] = frozenset()

    def set(self, requests: Counter[ResourceRequest], known_ids: Iterable[str]) -> None:
        """Ask for these requests, on other nodes than the known ones."""
        if (known := frozenset(known_ids)) != self._known:
            self.withdraw()  # Some have been placed on the new node, where workers need the room.
            self._known = known
        elsewhere = [{NODE_LABEL: f"!in({','.join(sorted(known))})"}]
        for request in requests.keys() | self._groups.keys():
            groups = self._groups[request]
            while len(groups) > requests[request]:
                remove_placement_group(groups.pop())
            while len(groups) < requests[request]:
                groups.append(placement_group([request.bundle], bundle_label_selector=elsewhere))

    def withdraw(self) -> None:
        self.set(Counter(), self._known)
