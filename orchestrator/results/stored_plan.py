"""The plan in the store: the sweep that was last run there, and the keys of its inputs.

With the records, that is enough to rebuild the graph at any moment, without the user's files.
"""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from adaptation.errors import redact
from adaptation.models.backbones import Backbone, TextTower
from adaptation.steps import (
    Folds,
    Images,
    ImageSet,
    SubgroupedImages,
    Subgroups,
    TextWeights,
    ValidationHalves,
    Weights,
)
from orchestrator.planning.decisions import Records
from orchestrator.planning.graph import planner
from orchestrator.planning.inputs import BackboneInputs
from orchestrator.planning.schedule import Schedule
from orchestrator.spec.sweep import Sweep

PLAN_FILE = "store/plan.json"


@dataclass(frozen=True)
class Plan:
    """A sweep with its inputs' steps, which together determine its graph."""

    sweep: Sweep
    inputs: tuple[BackboneInputs, ...]  # One for each backbone.

    def schedule(self, records: Records) -> Schedule:
        return Schedule(planner(self.sweep, self.inputs), records)

    def as_json(self) -> dict[str, Any]:
        """Return the plan as JSON, for plan.json and sweep.json.

        The top-level `backbone` and `sets` repeat those of the first backbone.
        """
        pairs = zip(self.sweep.backbones, self.inputs, strict=True)
        backbones = [{"label": entry.title, **_described(inputs)} for entry, inputs in pairs]
        return {
            "sweep": json.loads(redact(self.sweep.model_dump_json(indent=1))),
            "backbone": backbones[0]["backbone"],
            "classes": self.inputs[0].train.classes,
            "sets": backbones[0]["sets"],
            "backbones": backbones,
        }

    def as_file(self) -> bytes:
        return json.dumps(self.as_json()).encode()


@dataclass(frozen=True, eq=False)
class StoredImages(Images):
    """Stands in for a step that stored images, when only its key is known.

    `content` is that key.
    """

    @cached_property
    def key(self) -> str:
        return self.content


def _entry(step: ImageSet) -> dict[str, Any]:
    shards = {shard.key: shard.count for shard in step.pixel_steps if shard is not step}
    return {"images": step.count, "side": step.side, "key": step.key, "shards": shards}


def _half(half: SubgroupedImages) -> dict[str, Any]:
    return _entry(half.images) | {"subgroups": half.subgroups and half.subgroups.content}


def _described(inputs: BackboneInputs) -> dict[str, Any]:
    sets, halves = [("train", "train", inputs.train), *inputs.sets], inputs.halves
    return {
        "backbone": inputs.weights.backbone.model_dump(),
        "sets": [{"suite": suite, "name": name, **_entry(step)} for suite, name, step in sets],
        "attacked": _entry(inputs.attacked) if inputs.attacked else None,
        "subgroups": {index: step.content for index, step in inputs.subgroups.items()},
        "halves": [_half(halves.fit), _half(halves.rest)] if halves else None,
        "evaluation_version": inputs.evaluation_version,
        "folds": asdict(inputs.folds) if inputs.folds else None,
        "refit_on": _entry(inputs.refit_on) if inputs.refit_on else None,
        "text_tower": inputs.text_tower.tower.model_dump() if inputs.text_tower else None,
        "effort": inputs.effort,
    }


def parse_plan(content: dict[str, Any]) -> Plan:
    """Return the plan that `Plan.as_json` described."""

    def images(entry: dict[str, Any]) -> Images:
        side, classes = entry["side"], tuple(content["classes"])
        shards = tuple(StoredImages(key, n, side, ()) for key, n in entry.get("shards", {}).items())
        return StoredImages(entry["key"], entry["images"], side, classes, shards=shards)

    def half(entry: dict[str, Any]) -> SubgroupedImages:
        return SubgroupedImages(images(entry), entry["subgroups"] and Subgroups(entry["subgroups"]))

    def inputs(own: dict[str, Any]) -> BackboneInputs:
        (train, *sets), folds = own["sets"], own["folds"]
        return BackboneInputs(
            weights=Weights(Backbone.model_validate(own["backbone"])),
            train=images(train),
            validation=images(sets[0]),
            sets=tuple((entry["suite"], entry["name"], images(entry)) for entry in sets),
            attacked=images(own["attacked"]) if own["attacked"] else None,
            subgroups={int(index): Subgroups(c) for index, c in own["subgroups"].items()},
            halves=ValidationHalves(*map(half, own["halves"])) if own["halves"] else None,
            evaluation_version=own["evaluation_version"],
            folds=folds and Folds(folds["content"], tuple(folds["sizes"])),
            refit_on=images(own["refit_on"]) if own["refit_on"] else None,
            text_tower=own["text_tower"] and TextWeights(TextTower(**own["text_tower"])),
            effort=own.get("effort", 0),
        )

    return Plan(Sweep.parse(content["sweep"]), tuple(map(inputs, content["backbones"])))
