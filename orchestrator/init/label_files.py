"""Sorting a data folder's other files into tables that label its images, and the rest."""

import glob
import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from adaptation.errors import InputError, first_few, plural
from adaptation.images.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
from adaptation.names import named_as_held_out, named_as_labels
from adaptation.sources.files import files_at
from adaptation.sources.folders import FolderContents, describe_files
from adaptation.sources.matching import ImageIndex
from adaptation.tables.lists import are_class_lists, lists_joined_to
from orchestrator.init.label_table import LabelTable, NoLabelTable, UnusableLabels

# How the files of one table differ, and the glob pattern for that: shards, and Pascal VOC's lists.
_PARQUET_SHARD = re.compile(r"-\d+-of-(?!0*1\D)\d+[^/]*(?=\.parquet$)")
_TAR_SHARD = re.compile(r"\d+(?=[^\d/]*\.tar$)")
_CLASS_LIST = re.compile(r"[^/]+(?=_[^/_]+\.txt$)")
_UNREAD_TABLES = (".xls", ".ods", ".numbers", ".mat", ".arrow", ".feather")
_TOKEN = re.compile(r"[\w.-]+")
_MOST_LABEL_FILES = 10
_SEARCHED_BYTES = 100_000_000


@dataclass
class LabelFiles:
    """A folder's `tables` that label images, and `notes` on why each other file is left out.

    `unusable` are those of the left out that seem to have the labels all the same.
    """

    tables: list[LabelTable] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_label_files(folder: Path, contents: FolderContents) -> LabelFiles:
    index, found = cache(lambda: ImageIndex(contents.images)), LabelFiles()
    named = {form for name in map(Path, contents.images) for form in (name.name, name.stem)}
    candidates = list(filter(_may_be_table, contents.others))
    sidecars = {
        name
        for name in candidates
        if Path(name).stem in named and name.lower().endswith((".txt", ".json", ".xml", ".mat"))
    }
    left_out, tokens = defaultdict(list), cache(lambda: _tokens_of(contents.images))
    names = _whole_tables(folder, [name for name in candidates if name not in sidecars])
    for name in sorted(names, key=named_as_held_out):
        longest = max(found.tables, key=lambda each: len(each.table), default=None)
        try:
            if not name.lower().endswith(TABLE_SUFFIXES):
                raise InputError("not a format that is read. If it has the labels, save it as CSV")
            found.tables.append(
                LabelTable.read(folder, name, index, longest if named_as_held_out(name) else None)
            )
        except InputError as reason:
            left_out[str(reason).removeprefix(f"{folder / name}: ").rstrip(".")].append(name)
            labelled = _images_labelled(folder / name, reason, tokens)
            if not named_as_held_out(name) and 2 * labelled >= len(contents.images) > 0:
                found.unusable.append(name)
    if len(found.unusable) > _MOST_LABEL_FILES:  # They are for one image each, as masks are.
        found.unusable.clear()
    found.notes += [f"Left out {first_few(files)}: {why}." for why, files in left_out.items()]
    if others := sorted(set(contents.others).difference(candidates) | sidecars):
        found.notes.append(
            f"Skipped {plural(len(others), 'other file')}: {describe_files(others)}."
        )
    if 2 * len(sidecars) > len(contents.images):
        found.notes.append(
            f"Most images have a file of their own, such as {min(sidecars)}, and those are not "
            "read. If they have the classes, collect them in a table of path and label."
        )
    return found


def _may_be_table(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES + _UNREAD_TABLES) or named_as_labels(
        Path(name).name
    )


def _whole_tables(folder: Path, names: list[str]) -> list[str]:
    """Return a name or a glob pattern for each table, however many files it is spread over."""
    class_lists = defaultdict(list)
    for name in filter(_CLASS_LIST.search, names):
        class_lists[_with_wildcard(name, _CLASS_LIST, "*")].append(folder / name)
    whole = {
        file: pattern
        for pattern, own in class_lists.items()
        if are_class_lists(own)
        for file in own
    }
    joined = {other for name in names for other in lists_joined_to(folder / name).values()}

    def table_of(name: str) -> str:
        shards = _with_wildcard(name, _PARQUET_SHARD, "-[0-9]*-of-*")
        return whole.get(folder / name) or _with_wildcard(shards, _TAR_SHARD, "[0-9]*")

    return list(dict.fromkeys(table_of(name) for name in names if folder / name not in joined))


def _with_wildcard(path: str, part: re.Pattern[str], wildcard: str) -> str:
    """Return the path with a `wildcard` for that `part` of its file's name, if it has one."""
    above, name = posixpath.split(path)
    if not (match := part.search(name)):
        return path
    before, after = map(glob.escape, (name[: match.start()], name[match.end() :]))
    return posixpath.join(above, before + wildcard + after)


def _images_labelled(file: Path, reason: InputError, tokens: Callable[[], Counter[str]]) -> float:
    """Return how many images a file seems to label, although it was left out for `reason`.

    If it could not be read, those are the images that it mentions. A binary or empty file counts
    for all of them if its name speaks of labels, and else for none.
    """
    if isinstance(reason, UnusableLabels):
        return reason.rows
    if isinstance(reason, NoLabelTable):
        return 0
    if file.name.lower().endswith(ARCHIVE_SUFFIXES):  # It may be what the images came in.
        return 0
    binary = file.name.lower().endswith((*_UNREAD_TABLES, ".xlsx", ".parquet", ".npy", ".npz"))
    if binary or (file.is_file() and not file.stat().st_size):
        return math.inf if named_as_labels(file.stem) else 0
    mentioned: set[str] = set()
    for part in filter(Path.is_file, files_at(file)):
        with part.open("rb") as stream:
            text = stream.read(_SEARCHED_BYTES).replace(b"\0", b"").decode(errors="replace")
        mentioned.update(_TOKEN.findall(text))
    return sum(tokens()[token] for token in mentioned)


def _tokens_of(images: list[str]) -> Counter[str]:
    """Count the words by which a text would mention the images: their names, and long stems."""
    names = [Path(_TOKEN.findall(f"_/{image}")[-1]) for image in images]
    return Counter([each.name for each in names] + [n.stem for n in names if len(n.stem) > 4])
