"""The plan in the store: the sweep last run there, and the keys of its inputs.

With the records, that is enough for the planner to say which steps make each run, at any moment
and without the user's files.
"""

import io
import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from adaptation.errors import redact
from adaptation.models.backbones import Backbone
from adaptation.steps import Images, ImageSet, Weights
from orchestrator.planning.decisions import Records
from orchestrator.planning.graph import Inputs, build_graph
from orchestrator.planning.schedule import Schedule
from orchestrator.results.reader import unreadable
from orchestrator.spec.sweep import Sweep
from orchestrator.store.store import Damaged, Store

_PLAN = "store/plan.json"


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    inputs: Inputs

    def schedule(self, records: Records) -> Schedule:
        return Schedule(partial(build_graph, self.sweep, self.inputs), records)

    def as_json(self) -> dict[str, Any]:
        """The part that sweep.json shares."""
        inputs = self.inputs
        sets = [("train", "train", inputs.train), *inputs.sets]
        return {
            "sweep": json.loads(redact(self.sweep.model_dump_json(indent=1))),
            "backbone": inputs.weights.backbone.model_dump(),
            "classes": inputs.train.classes,
            "sets": [{"suite": suite, "name": name, **_entry(step)} for suite, name, step in sets],
        }


@dataclass(frozen=True, eq=False)
class _Stored(Images):
    """Stands for any set of images whose key is known. `content` holds that key."""

    @cached_property
    def key(self) -> str:
        return self.content


def _entry(step: ImageSet) -> dict[str, Any]:
    return {"images": step.count, "side": step.side, "key": step.key}


def write_plan(store: Store, plan: Plan) -> None:
    attacked = plan.inputs.attacked
    content = plan.as_json() | {"attacked": _entry(attacked) if attacked else None}
    store.location.write(_PLAN, json.dumps(content).encode())


def read_plan(store: Store, records: Records) -> Plan:
    """Release 0.1.0 stored no plan, but its sweep.json has all of one except the attacked set."""
    name = _PLAN if store.location.exists(_PLAN) else "sweep.json"
    try:
        plan = _parsed(json.loads(store.location.read(name)))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise unreadable(store.location, name) from None
    if plan.sweep.adversarial and not plan.inputs.attacked:
        return _with_attacked(plan, plan.sweep.adversarial.limit, store, records)
    return plan


def _parsed(content: dict[str, Any]) -> Plan:
    def images(entry: dict[str, Any]) -> Images:
        return _Stored(entry["key"], entry["images"], entry["side"], tuple(content["classes"]))

    train, *sets = content["sets"]
    inputs = Inputs(
        weights=Weights(Backbone.model_validate(content["backbone"])),
        train=images(train),
        validation=images(sets[0]),
        sets=tuple((entry["suite"], entry["name"], images(entry)) for entry in sets),
        attacked=images(content["attacked"]) if content.get("attacked") else None,
    )
    return Plan(Sweep.parse(content["sweep"]), inputs)


def _with_attacked(plan: Plan, limit: int, store: Store, records: Records) -> Plan:
    """The attacked set is the stored one of the right size on which these models were attacked."""
    _, _, test = plan.inputs.sets[1]
    count = min(limit, test.count)

    def trying(key: str) -> Plan:
        attacked = _Stored(key, count, test.side, plan.inputs.train.classes)
        return replace(plan, inputs=replace(plan.inputs, attacked=attacked))

    for key, record in records.items():
        if key.startswith("images-"):
            try:
                size = len(np.load(io.BytesIO(store.read(record, "labels.npy"))))
            except Damaged:
                continue
            runs = trying(key).schedule(records).graph.runs if size == count else []
            if any(run.attack and run.attack.key in records for run in runs):
                return trying(key)
    return trying("")  # No attack has finished.
