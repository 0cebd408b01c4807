"""The content of sweep.json: the resolved sweep, its data, the versions and the hardware."""

import json

from orchestrator.installation import versions
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import Hardware
from orchestrator.results.stored_plan import Plan
from orchestrator.store.store import FORMAT


def manifest(plan: Plan, schedule: Schedule, data_warnings: list[str]) -> bytes:
    """Return the content of sweep.json."""
    hardware = schedule.records.get(Hardware().key)
    content = {
        "format": FORMAT,
        **plan.as_json(),
        "weights_key": plan.inputs[0].weights.key,
        "stored_size": plan.inputs[0].train.side,
        "precision": schedule.graph.precision,
        "warnings": [*data_warnings, *schedule.warnings()],
        "hardware": hardware.result if hardware else {},
        "versions": versions(),
    }
    return json.dumps(content, indent=2, ensure_ascii=False).encode()
