"""Tables from JSON: lines of records, and the files of COCO, FiftyOne and Label Studio."""

import io
import json
import re
from collections import defaultdict
from itertools import accumulate
from typing import Any

import pandas as pd

from adaptation.errors import InputError
from adaptation.tables.rows import Fields, distinct_labels, table_of_rows

MAX_NESTING = 100
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_UNKNOWN = (
    "it is not the JSON of COCO, FiftyOne or Label Studio, nor a list of records, nor a mapping "
    "between names and labels. If it has the labels, save them as CSV."
)


def parse_json_lines(text: str) -> pd.DataFrame:
    """Return a row for each line, indexed by line number."""
    records = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        records[number] = load_json(line.strip() or "{}", f"line {number}")
        if not isinstance(records[number], dict):
            raise InputError(f"line {number} is no JSON object. Give one object on each line.")
    return pd.DataFrame(list(records.values()), list(records), dtype=object)


def parse_json(text: str) -> pd.DataFrame:
    """Return a row for each image of a JSON file. A `label` that is a list has all its classes."""
    document = load_json(text, "it")
    try:
        return table_of_rows(_records(document))
    except KeyError as error:
        raise InputError(f'an entry lacks the key "{error.args[0]}". Add it.') from None
    except (TypeError, AttributeError):
        raise InputError(_UNKNOWN) from None


def load_json(text: str, subject: str) -> Any:
    """Parse JSON. `subject` is what an error calls the text, such as "line 3"."""
    if _nests_too_deeply(text):
        raise InputError(f"{subject} nests past the limit of {MAX_NESTING} levels.")
    try:
        return json.loads(text, object_pairs_hook=_without_conflicts)
    except InputError as error:
        raise InputError(f"{subject} {error}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}" if error.lineno > 1 else f"character {error.colno}"
        cause = f"{error.msg.removesuffix(' at')} at {place}"
        raise InputError(f"{subject} is not JSON ({cause}).") from None
    except ValueError:
        raise InputError(f"{subject} has a number that is too long.") from None


def _nests_too_deeply(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    brackets = re.sub(r"[^][{}]+", "", _STRING.sub("", text))
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
    return max(depths, default=0) > MAX_NESTING


def _without_conflicts(pairs: list[tuple[str, Any]]) -> Fields:
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if value is not record[key] and value != record[key]:
                raise InputError(f'gives "{key}" two different values. Keep one.')
    return record


def _records(document: Any) -> list[Fields]:
    match document:
        case {"images": [*images], "categories": [*categories]}:
            return _coco(images, document.get("annotations") or [], categories)
        case {"images": [*_], "annotations": [*_]}:
            raise InputError("it is in COCO's format, but has no categories.")
        case {"labels": dict(labels)}:
            return _by_name(labels, document.get("classes") or [])
        case [{"data": dict(), "annotations": list()}, *_]:
            return list(map(_label_studio_task, document))
        case [dict(), *_]:
            return [{**record} for record in document]
        case [[str(), _], *_] if all(len(pair) == 2 for pair in document):
            return [{"path": path, "label": label} for path, label in document]
        case dict() if len(document) == 1:
            return _records(*document.values())
        case dict() if document and all(isinstance(each, list) for each in document.values()):
            return _of_lists(document)
        case dict() if document:
            return _by_name(document, [])
    raise InputError(_UNKNOWN)


def _coco(
    images: list[Fields], annotations: list[Fields], categories: list[Fields]
) -> list[Fields]:
    """Return each image's own fields, such as a location or a sequence, with its categories."""
    classes, by_id = _by_id(categories, "categories"), _by_id(images, "images")
    labels = defaultdict(list)
    for annotation in annotations:
        image, category = str(annotation["image_id"]), str(annotation["category_id"])
        if image not in by_id or category not in classes:
            kind, unknown = ("category", category) if image in by_id else ("image", image)
            raise InputError(f'an annotation is of the {kind} "{unknown}", which is not listed.')
        if classes[category]["name"] in (None, ""):
            raise InputError(f'the category "{category}" has no name. Give it one.')
        labels[image].append(classes[category]["name"])
    return [
        {key: value for key, value in image.items() if key not in ("id", "file_name")}
        | {"path": image["file_name"], "label": distinct_labels(labels.get(own, ()))}
        for own, image in by_id.items()
    ]


def _by_id(records: list[Fields], kind: str) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    for record in records:
        if found.setdefault(str(record["id"]), record) != record:
            raise InputError(f'two {kind} have the id "{record["id"]}". Give each its own.')
    return found


def _by_name(labels: Fields, classes: list[str]) -> list[Fields]:
    """Return the rows of a mapping from names to records or labels. Numbers index `classes`."""

    def named(label: Any) -> Any:
        label = label.get("label") if isinstance(label, dict) else label
        if not classes or not isinstance(label, int):
            return label
        if not -1 <= label < len(classes):
            raise InputError(f"the label {label} is not among its {len(classes)} classes.")
        return classes[label] if label >= 0 else None

    def fields(value: Any) -> Fields:
        if isinstance(value, dict):
            return value | ({"label": named(value)} if "label" in value else {})
        return {"label": distinct_labels(map(named, value if isinstance(value, list) else [value]))}

    return [{"path": name} | fields(value) for name, value in labels.items()]


def _of_lists(lists: dict[str, list[Any]]) -> list[Fields]:
    """Return the rows of lists by key: a class's images, an image's labels or a split's records."""
    items = [(key, item) for key, own in lists.items() for item in own]
    if all(isinstance(item, dict) for _, item in items):
        return [{"split": key} | record for key, record in items]
    if len({item for _, item in items}) > len(lists):
        return [{"path": name, "label": label} for label, name in items]
    return _by_name(lists, [])


def _label_studio_task(task: Fields) -> Fields:
    values = [
        result["value"]
        for annotation in task["annotations"]
        if not annotation.get("was_cancelled")
        for result in annotation["result"]
        if "value" in result
    ]
    lists = (own for v in values for key, own in v.items() if key.endswith(("choices", "labels")))
    return task["data"] | {"label": distinct_labels(label for own in lists for label in own)}
