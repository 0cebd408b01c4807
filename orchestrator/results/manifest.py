"""The content of sweep.json: the resolved sweep, its data, the versions and the hardware."""

import json
from typing import Any

from adaptation.errors import redact
from orchestrator.inputs.ingest import Ingest
from orchestrator.installation import versions
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import Hardware
from orchestrator.spec.sweep import Sweep
from orchestrator.store.store import FORMAT


def manifest(sweep: Sweep, ingest: Ingest, schedule: Schedule, found: list[str]) -> dict[str, Any]:
    """`found` are the audit's warnings."""
    inputs, records = ingest.inputs, schedule.records
    hardware = records[Hardware().key].result if Hardware().key in records else {}
    sets = [("train", "train", inputs.train), *inputs.sets]
    searched = filter(None, (search.warning(records) for search in schedule.graph.searches))
    return {
        "format": FORMAT,
        "sweep": json.loads(redact(sweep.model_dump_json(indent=1))),
        "precision": hardware.get("precision") if sweep.precision == "auto" else sweep.precision,
        "backbone": inputs.weights.backbone.model_dump(),
        "weights_key": inputs.weights.key,
        "classes": inputs.train.classes,
        "stored_size": inputs.train.side,
        "sets": [
            {"suite": suite, "name": name, "images": step.count, "side": step.side, "key": step.key}
            for suite, name, step in sets
        ],
        "warnings": [*found, *searched],
        "hardware": hardware,
        "versions": versions(),
    }
