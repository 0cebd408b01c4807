"""A folder's sources: from its tables if they label its images, and else from its folders."""

import posixpath
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from adaptation.data.folders import Contents, describe_files, scan, why_no_images
from adaptation.data.formats import TABLE_SUFFIXES
from adaptation.data.image_index import ImageIndex
from adaptation.data.usual_names import split_named
from adaptation.errors import InputError, counted, some
from orchestrator.inputs.layout.findings import Findings, as_yaml
from orchestrator.inputs.layout.folders import folder_layout, held_out_folders
from orchestrator.inputs.layout.label_table import LabelTable, NoLabelTable

_SHARD = re.compile(r"-\d+-of-(?!0*1\D)\d+[^/]*\.parquet$")
_OTHER_TABLES = (".xls", ".ods", ".numbers", ".json", ".mat", ".arrow", ".feather")


def discover_table(file: Path) -> Findings:
    """The sources of one table. Their paths start at its folder."""
    found, index = Findings(), cache(lambda: ImageIndex(scan(file.parent).images))
    try:
        found.splits = LabelTable.read(file.parent, file.name, index, []).sources(found)
    except NoLabelTable as reason:
        raise InputError(f"{file} cannot be used: {reason}.") from None
    if "train" not in found.splits:  # It is all that there is, whatever its name.
        found.splits = {"train": next(iter(found.splits.values()))}
    return found


def discover(folder: Path, contents: Contents) -> Findings:
    found, by_folders = Findings(), folder_layout(contents.images)
    tables = _label_tables(folder, contents, found)
    chosen = _choose(tables, found)
    if chosen and by_folders.splits and (reason := _why_folders(chosen, contents.images)):
        found.notes.append(
            f"Left out {some([table.name for table in chosen])}: {reason}. If it has the classes, "
            "make it the path of data.train, and name its columns."
        )
        chosen = []
    for table in chosen:
        for split, source in table.sources(found).items():
            found.splits.setdefault(split, source)
    if "train" in found.splits:
        found.splits |= held_out_folders(contents.images, chosen[0].classes, found)
        if by_folders.splits:
            found.notes.append(
                "The classes come from the table. If they are the folders, set data.train to "
                f"{as_yaml(by_folders.splits['train'])}."
            )
        return found
    if not by_folders.splits:
        raise _no_classes(folder, contents, found)
    return Findings(
        by_folders.splits | found.splits, by_folders.ood, by_folders.notes + found.notes
    )


def _label_tables(folder: Path, contents: Contents, found: Findings) -> list[LabelTable]:
    """Those that can be used. Each of the others is noted, with the reason."""
    index = cache(lambda: ImageIndex(contents.images))
    stems = {Path(name).stem for name in contents.images}
    tables: list[LabelTable] = []
    left_out, others = defaultdict(list), []
    names = dict.fromkeys(map(_with_shards, contents.others))
    for name in sorted(names, key=_held_out):
        sidecar = Path(name).stem in stems and name.lower().endswith((".txt", ".json", ".mat"))
        if sidecar or not name.lower().endswith(TABLE_SUFFIXES + _OTHER_TABLES):
            others.append(name)
        elif name.lower().endswith(_OTHER_TABLES):
            left_out["not a format that is read. If it has the labels, save it as CSV"].append(name)
        else:
            longest = max(tables, key=lambda each: len(each.table), default=None)
            known = longest.readings[0] if longest and _held_out(name) else []
            try:
                tables.append(LabelTable.read(folder, name, index, known))
            except InputError as reason:
                left_out[str(reason).removeprefix(f"{folder / name}: ").rstrip(".")].append(name)
    found.notes += [f"Left out {some(files)}: {reason}." for reason, files in left_out.items()]
    if others:
        found.notes.append(
            f"Skipped {counted(len(others), 'other file')}: {describe_files(others)}."
        )
    return tables


def _held_out(name: str) -> bool:
    return split_named(name) in ("validation", "test")


def _with_shards(name: str) -> str:
    """A pattern for all the parts of a table such as train-00000-of-00004.parquet."""
    return _SHARD.sub("-[0-9]*-of-*.parquet", name)


def _choose(tables: list[LabelTable], found: Findings) -> list[LabelTable]:
    """The longest for each split, training's first. One named for no split is for training."""
    chosen: dict[str, LabelTable] = {}
    for table in sorted(tables, key=lambda t: (t.split != "train", bool(t.split), -len(t.table))):
        if (taken := chosen.setdefault(table.split or "train", table)) is not table:
            found.notes.append(
                f"Left out {table.name}, which also has labels. If it is the right table, give it "
                f"as the path in place of {taken.name}."
            )
    return list(chosen.values())


def _why_folders(tables: list[LabelTable], images: list[str]) -> str:
    """Why class folders are a likelier reading than these tables, or nothing if they are not."""
    named = set().union(*(table.files() for table in tables))
    folders = set(map(posixpath.dirname, named))
    if 2 * len(named) < sum(posixpath.dirname(name) in folders for name in images):
        return "it has under half of the images in its folders"
    if not tables[0].outweighs_folders():
        return (
            f"{as_yaml(tables[0].readings[0][0])} is neither named as a label nor like the folders"
        )
    return ""


def _no_classes(folder: Path, contents: Contents, found: Findings) -> InputError:
    cause = why_no_images(folder, contents) or (
        f"no classes were found for the images of {folder}, such as {contents.images[0]}. Put each "
        "in a folder named for its class, or add a table with the columns path and label."
    )
    return InputError("\n".join([cause, *found.notes]))
