"""Detecting a folder's sources: from tables if those label its images, and else from subfolders."""

import posixpath
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from adaptation.errors import InputError, first_few, plural
from adaptation.images.formats import TABLE_SUFFIXES
from adaptation.names import split_named
from adaptation.sources.folders import FolderContents, describe_files, scan, why_no_images
from adaptation.sources.image_index import ImageIndex
from orchestrator.init.folders import folder_layout, held_out_folders
from orchestrator.init.label_table import LabelTable, NoLabelTable
from orchestrator.init.layout import DetectedLayout, as_yaml

_SHARD = re.compile(r"-\d+-of-(?!0*1\D)\d+[^/]*\.parquet$")
_OTHER_TABLES = (".xls", ".ods", ".numbers", ".json", ".mat", ".arrow", ".feather")


def discover_table(file: Path) -> DetectedLayout:
    """Return the layout of a single table. Its sources' paths are relative to its folder."""
    layout, index = DetectedLayout(), cache(lambda: ImageIndex(scan(file.parent).images))
    try:
        layout.splits = LabelTable.read(file.parent, file.name, index, []).sources(layout)
    except NoLabelTable as reason:
        raise InputError(f"{file} cannot be used: {reason}.") from None
    if "train" not in layout.splits:  # It is all that there is, whatever its name.
        layout.splits = {"train": next(iter(layout.splits.values()))}
    return layout


def discover(folder: Path, contents: FolderContents) -> DetectedLayout:
    """Return the layout of a data folder. Raises InputError if it shows no classes."""
    layout, by_folders = DetectedLayout(), folder_layout(contents.images)
    tables = _label_tables(folder, contents, layout)
    chosen = _choose(tables, layout)
    if chosen and by_folders.splits and (reason := _why_folders(chosen, contents.images)):
        layout.notes.append(
            f"Left out {first_few([table.name for table in chosen])}: {reason}. If it has the "
            "classes, make it the path of data.train, and name its columns."
        )
        chosen = []
    for table in chosen:
        for split, source in table.sources(layout).items():
            layout.splits.setdefault(split, source)
    if "train" in layout.splits:
        layout.splits |= held_out_folders(contents.images, chosen[0].classes, layout)
        if by_folders.splits:
            layout.notes.append(
                "The classes come from the table. If they are the folders, set data.train to "
                f"{as_yaml(by_folders.splits['train'])}."
            )
        return layout
    if not by_folders.splits:
        raise _no_classes(folder, contents, layout)
    return DetectedLayout(
        by_folders.splits | layout.splits, by_folders.ood, by_folders.notes + layout.notes
    )


def _label_tables(
    folder: Path, contents: FolderContents, layout: DetectedLayout
) -> list[LabelTable]:
    """Return the folder's tables that label images, and note why each other file is left out."""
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
            known = longest.label_options[0] if longest and _held_out(name) else []
            try:
                tables.append(LabelTable.read(folder, name, index, known))
            except InputError as reason:
                left_out[str(reason).removeprefix(f"{folder / name}: ").rstrip(".")].append(name)
    layout.notes += [f"Left out {first_few(files)}: {why}." for why, files in left_out.items()]
    if others:
        layout.notes.append(
            f"Skipped {plural(len(others), 'other file')}: {describe_files(others)}."
        )
    return tables


def _held_out(name: str) -> bool:
    return split_named(name) in ("validation", "test")


def _with_shards(name: str) -> str:
    """Turn a name such as train-00000-of-00004.parquet into a pattern for all its shards."""
    return _SHARD.sub("-[0-9]*-of-*.parquet", name)


def _choose(tables: list[LabelTable], layout: DetectedLayout) -> list[LabelTable]:
    """Return the longest table for each split, training's first. An unnamed split is training."""
    chosen: dict[str, LabelTable] = {}
    for table in sorted(tables, key=lambda t: (t.split != "train", bool(t.split), -len(t.table))):
        if (taken := chosen.setdefault(table.split or "train", table)) is not table:
            layout.notes.append(
                f"Left out {table.name}, which also has labels. If it is the right table, give it "
                f"as the path in place of {taken.name}."
            )
    return list(chosen.values())


def _why_folders(tables: list[LabelTable], images: list[str]) -> str:
    """Return why the class folders are a likelier source of labels than the tables, or ""."""
    named = set().union(*(table.files() for table in tables))
    folders = set(map(posixpath.dirname, named))
    if 2 * len(named) < sum(posixpath.dirname(name) in folders for name in images):
        return "it has under half of the images in its folders"
    if not tables[0].outweighs_folders():
        column = as_yaml(tables[0].label_options[0][0])
        return f"{column} is neither named as a label nor like the folders"
    return ""


def _no_classes(folder: Path, contents: FolderContents, layout: DetectedLayout) -> InputError:
    cause = why_no_images(folder, contents) or (
        f"no classes were found for the images of {folder}, such as {contents.images[0]}. Put each "
        "in a folder named for its class, or add a table with the columns path and label."
    )
    return InputError("\n".join([cause, *layout.notes]))
