"""Labels that are spread over several plain lists, as those of Pascal VOC and CUB are."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from adaptation.errors import InputError, prefix_errors
from adaptation.images.formats import named_as_image
from adaptation.names import split_named, words
from adaptation.tables.rows import table_of_rows
from adaptation.tables.text import read_text

_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")
_KEYED = re.compile(r"(\d+|[0-9a-f-]{36})\s+(.+)")
_SAMPLE = 50


def _lines(file: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    lines = enumerate(map(str.strip, io.StringIO(read_text(file, encoding), newline=None)), 1)
    return ((number, line) for number, line in lines if line)


def _first_lines(file: Path, form: re.Pattern[str], encoding: str | None) -> list[tuple[str, str]]:
    """Return the two fields of a list's first lines, or nothing if one has another form."""
    if file.suffix.lower() != ".txt" or not file.is_file():
        return []
    try:
        matches = [form.fullmatch(line) for _, line in islice(_lines(file, encoding), _SAMPLE)]
    except (InputError, OSError, UnicodeError):  # Reading it as a table by itself says why.
        return []
    return [(match[1], match[2]) for match in matches if match] if all(matches) else []


def _pairs(file: Path, form: re.Pattern[str], encoding: str | None) -> dict[str, str]:
    """Return the second field of each line by its first."""
    pairs: dict[str, str] = {}
    with prefix_errors(file.name):
        for number, line in _lines(file, encoding):
            if not (match := form.fullmatch(line)):
                raise InputError(f"line {number} is not like the lines above it. Correct it.")
            if pairs.setdefault(match[1], match[2]) != match[2]:
                raise InputError(f'line {number} gives "{match[1]}" a second value. Keep one.')
    return pairs


def are_class_lists(files: Sequence[Path], encoding: str | None = None) -> bool:
    """Return whether each file flags the same images as of one class or not, by 1 and -1."""
    if len(files) < 2:
        return False
    tops = [dict(_first_lines(file, _FLAGGED, encoding)) for file in files]
    alike = all(top and not top.keys().isdisjoint(tops[0]) for top in tops)
    return alike and any("-1" in top.values() for top in tops)


def read_class_lists(files: Sequence[Path], encoding: str | None) -> pd.DataFrame:
    """Return a row for each image of lists such as oak_train.txt and pine_train.txt."""
    ending = f"_{files[0].stem.rpartition('_')[2]}"
    if not all(file.stem.endswith(ending) for file in files):
        ending = ""
    labels: dict[str, list[str]] = {}
    for file in files:
        for name, flag in _pairs(file, _FLAGGED, encoding).items():
            own = labels.setdefault(name, [])
            own += [file.stem.removesuffix(ending)] if flag == "1" else []
    return table_of_rows({"path": name, "label": own} for name, own in labels.items())


def lists_joined_to(file: Path, encoding: str | None = None) -> dict[str, Path]:
    """Return the lists that give the `label`, `split` and `classes` for a list of ids and images.

    Those lie beside it, and are known by their names. There are none for any other file.
    """
    images = _first_lines(file, _KEYED, encoding)
    if not images or not all(named_as_image(name) for _, name in images):
        return {}
    if len({key for key, _ in images}) < len(images):
        return {}
    found: dict[str, Path] = {}
    for other in sorted(file.parent.glob("*.txt")):
        own = words(other.stem)
        role = "label" if {"label", "labels"}.intersection(own) else ""
        role = "split" if "split" in own else "classes" if own == ["classes"] else role
        if role and other != file and _first_lines(other, _KEYED, encoding):
            found.setdefault(role, other)
    return found if found.keys() - {"classes"} else {}


def read_joined_lists(file: Path, others: dict[str, Path], encoding: str | None) -> pd.DataFrame:
    """Return a row for each line of a list of ids and images, joined by id to the `others`."""
    images = _pairs(file, _KEYED, encoding)
    columns = {role: _pairs(other, _KEYED, encoding) for role, other in others.items()}
    classes = columns.pop("classes", {})
    for role, values in columns.items():
        if unknown := values.keys() - images.keys():
            raise InputError(f"{others[role].name} has the id {min(unknown)}, which is not here.")
    table = table_of_rows(
        {"path": name} | {role: values.get(key) for role, values in columns.items()}
        for key, name in images.items()
    )
    if "label" in table and classes.keys() >= set(table.label.dropna()):
        table["label"] = table.label.map(classes)
    if "split" in table and set(table.split.dropna()) <= {"0", "1"}:
        # train_test_split.txt flags the training images.
        first = next(filter(None, map(split_named, words(others["split"].stem))), None)
        other = "test" if first == "train" else "train"
        table["split"] = table.split.map({"1": first, "0": other}) if first else table.split
    return table
