import hashlib
import json
from dataclasses import dataclass, make_dataclass
from typing import ClassVar

from pydantic import create_model

from adaptation.keys import FieldGroup, Step, upstream_of
from adaptation.settings import Settings


class Speed(Settings):
    rate: float = 0.1


@dataclass(frozen=True)
class Pair(FieldGroup):
    first: object
    second: str


@dataclass(frozen=True, eq=False)
class Work(Step):
    kind = "work"

    settings: Settings
    pair: Pair


BEFORE = Work(Speed(), Pair(1, "b"))


def grown(old, **added):
    """The dataclass `old` as a later release might have it: {field: (default, omitted)}."""
    fields = [(name, object, default) for name, (default, _) in added.items()]
    omitted_from_key = {name: value for name, (_, value) in added.items()}
    options = {
        "bases": (old,),
        "namespace": {"omitted_from_key": omitted_from_key},
        "frozen": True,
        "eq": False,
    }
    return make_dataclass(old.__name__, fields, **options)


def test_a_step_can_gain_a_field_whose_default_is_not_the_omitted_value():
    later = grown(Work, warmup=(5, 0))
    assert later(Speed(), Pair(1, "b"), warmup=0).key == BEFORE.key
    assert later(Speed(), Pair(1, "b")).key != BEFORE.key


def test_settings_can_gain_a_field_also_through_a_base_class():
    class Base(Settings):
        omitted_from_key: ClassVar = {"decay": 1.0}
        decay: float = 1.0

    later = create_model("Speed", __base__=Base, rate=(float, 0.1))
    assert Work(later(), Pair(1, "b")).key == BEFORE.key
    assert Work(later(decay=0.9), Pair(1, "b")).key != BEFORE.key


def test_a_bundle_can_gain_fields_that_are_never_taken_for_each_other():
    later = grown(Pair, fit=(0, 0), size=(0, 0))
    keys = [Work(Speed(), later(1, "b", *added)).key for added in ((0, 0), (7, 0), (0, 7))]
    assert keys[0] == BEFORE.key
    assert len(set(keys)) == 3


def test_a_description_is_plain_json_from_which_the_key_follows():
    step = Work(Speed(), Pair(BEFORE, "c"))
    described = step.description
    assert described["fields"] == {"settings": ["Speed", {"rate": 0.1}], "pair": [BEFORE.key, "c"]}
    content = json.dumps([described["version"], described["fields"]], sort_keys=True)
    assert step.key == f"{described['kind']}-{hashlib.sha256(content.encode()).hexdigest()[:20]}"
    assert list(upstream_of([step])) == [BEFORE.key, step.key]
