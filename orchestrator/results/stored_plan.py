"""The plan in the store: the sweep last run there, and the keys of its inputs.

With the records, that is enough for the planner to say which steps make each run, at any moment
and without the user's files.
"""

import io
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from adaptation.errors import redact
from adaptation.models.backbones import Backbone
from adaptation.steps import Grouped, Halves, Images, ImageSet, Subgroups, Weights
from orchestrator.planning.decisions import Records
from orchestrator.planning.graph import planner
from orchestrator.planning.runs import Inputs
from orchestrator.planning.schedule import Schedule
from orchestrator.results.reader import unreadable, with_backbones
from orchestrator.spec.sweep import Sweep
from orchestrator.store.store import Damaged, Store

_PLAN = "store/plan.json"


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    inputs: tuple[Inputs, ...]  # One for each backbone.

    def schedule(self, records: Records) -> Schedule:
        return Schedule(planner(self.sweep, self.inputs), records)

    def as_json(self) -> dict[str, Any]:
        """sweep.json shares it. Its `backbone` and `sets` are those of the first backbone."""
        pairs = zip(self.sweep.backbones, self.inputs, strict=True)
        backbones = [{"label": entry.title, **_described(inputs)} for entry, inputs in pairs]
        return {
            "sweep": json.loads(redact(self.sweep.model_dump_json(indent=1))),
            "backbone": backbones[0]["backbone"],
            "classes": self.inputs[0].train.classes,
            "sets": backbones[0]["sets"],
            "backbones": backbones,
        }


@dataclass(frozen=True, eq=False)
class _Stored(Images):
    """Stands for any set of images whose key is known. `content` holds that key."""

    @cached_property
    def key(self) -> str:
        return self.content


def _entry(step: ImageSet) -> dict[str, Any]:
    return {"images": step.count, "side": step.side, "key": step.key}


def _half(half: Grouped) -> dict[str, Any]:
    return _entry(half.images) | {"subgroups": half.subgroups and half.subgroups.content}


def _described(inputs: Inputs) -> dict[str, Any]:
    sets, halves = [("train", "train", inputs.train), *inputs.sets], inputs.halves
    return {
        "backbone": inputs.weights.backbone.model_dump(),
        "sets": [{"suite": suite, "name": name, **_entry(step)} for suite, name, step in sets],
        "attacked": _entry(inputs.attacked) if inputs.attacked else None,
        "subgroups": {place: step.content for place, step in inputs.subgroups.items()},
        "halves": [_half(halves.fit), _half(halves.rest)] if halves else None,
    }


def write_plan(store: Store, plan: Plan) -> None:
    store.location.write(_PLAN, json.dumps(plan.as_json()).encode())


def read_plan(store: Store, records: Records) -> Plan:
    """Release 0.1.0 stored no plan, but its sweep.json has all of one except the attacked set."""
    name = _PLAN if store.location.exists(_PLAN) else "sweep.json"
    try:
        plan = _parsed(with_backbones(json.loads(store.location.read(name))))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise unreadable(store.location, name) from None
    if plan.sweep.adversarial and not plan.inputs[0].attacked:
        return _with_attacked(plan, plan.sweep.adversarial.limit, store, records)
    return plan


def _parsed(content: dict[str, Any]) -> Plan:
    def images(entry: dict[str, Any]) -> Images:
        return _Stored(entry["key"], entry["images"], entry["side"], tuple(content["classes"]))

    def half(entry: dict[str, Any]) -> Grouped:
        return Grouped(images(entry), entry["subgroups"] and Subgroups(entry["subgroups"]))

    def inputs(own: dict[str, Any]) -> Inputs:
        train, *sets = own["sets"]
        return Inputs(
            weights=Weights(Backbone.model_validate(own["backbone"])),
            train=images(train),
            validation=images(sets[0]),
            sets=tuple((entry["suite"], entry["name"], images(entry)) for entry in sets),
            attacked=images(own["attacked"]) if own["attacked"] else None,
            subgroups={int(place): Subgroups(c) for place, c in own.get("subgroups", {}).items()},
            halves=Halves(*map(half, own["halves"])) if own.get("halves") else None,
        )

    return Plan(Sweep.parse(content["sweep"]), tuple(map(inputs, content["backbones"])))


def _with_attacked(plan: Plan, limit: int, store: Store, records: Records) -> Plan:
    """The attacked set is the stored one of the right size on which these models were attacked."""
    (inputs,) = plan.inputs
    _, _, test = inputs.sets[1]
    count = min(limit, test.count)

    def trying(key: str) -> Plan:
        attacked = _Stored(key, count, test.side, inputs.train.classes)
        return replace(plan, inputs=(replace(inputs, attacked=attacked),))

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
