"""Detecting a folder's sources: from tables if those label its images, and else from subfolders."""

import posixpath
from functools import cache
from pathlib import Path

from adaptation.errors import InputError, first_few
from adaptation.sources.folders import FolderContents, scan, why_no_images
from adaptation.sources.matching import ImageIndex
from orchestrator.init.folders import folder_layout, held_out_folders
from orchestrator.init.label_files import find_label_files
from orchestrator.init.label_table import LabelTable, NoLabelTable, UnusableLabels
from orchestrator.init.layout import DetectedLayout, as_yaml


def discover_table(file: Path) -> DetectedLayout:
    """Return the layout of a single table. Its sources' paths are relative to its folder."""
    layout, index = DetectedLayout(), cache(lambda: ImageIndex(scan(file.parent).images))
    try:
        layout.splits = LabelTable.read(file.parent, file.name, index, None).sources(layout)
    except (NoLabelTable, UnusableLabels) as reason:
        raise InputError(f"{file} cannot be used: {reason}.") from None
    if "train" not in layout.splits:  # It is all that there is, whatever its name.
        layout.splits = {"train": next(iter(layout.splits.values()))}
    return layout


def discover(folder: Path, contents: FolderContents) -> DetectedLayout:
    """Return the layout of a data folder. Raises InputError if it shows no classes."""
    files, by_folders = find_label_files(folder, contents), folder_layout(contents.images)
    layout = DetectedLayout(notes=files.notes)
    chosen = _choose(files.tables, layout)
    # A guess from file names never outweighs a table.
    in_folders = by_folders.splits and "/" in by_folders.splits["train"].get("pattern", "/")
    if chosen and in_folders and (reason := _why_folders(chosen, contents.images)):
        layout.notes.append(
            f"Left out {first_few([table.name for table in chosen])}: {reason}. If it has the "
            "classes, make it the path of data.train, and name its columns."
        )
        chosen = []
    for table in chosen:
        for split, source in table.sources(layout).items():
            layout.splits.setdefault(split, source)
    has_labels = "train" in layout.splits and chosen[0].label_options
    if files.unusable and not has_labels:
        raise _unusable(folder, files.unusable, by_folders, layout)
    if "train" in layout.splits:
        layout.splits |= held_out_folders(contents.images, chosen[0].classes, layout)
        if by_folders.splits and has_labels and not chosen[0].agrees_with_paths():
            layout.notes.append(
                "The classes come from the table. If they are in the paths, set data.train to "
                f"{as_yaml(by_folders.splits['train'])}."
            )
        return layout
    if not by_folders.splits:
        raise _no_classes(folder, contents, layout)
    return DetectedLayout(
        by_folders.splits | layout.splits, by_folders.ood, by_folders.notes + layout.notes
    )


def _choose(tables: list[LabelTable], layout: DetectedLayout) -> list[LabelTable]:
    """Return the longest table for each split, training's first. An unnamed split is training.

    Lists of images alone are used only if no table has labels.
    """
    chosen: dict[str, LabelTable] = {}
    if any(table.label_options for table in tables):
        if lists := [table.name for table in tables if not table.label_options]:
            layout.notes.append(f"Left out {first_few(lists)}: no column looks like classes.")
        tables = [table for table in tables if table.label_options]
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
    if tables[0].label_options and not tables[0].outweighs_folders():
        column = as_yaml(tables[0].label_options[0][0])
        return f"{column} is neither named as a label nor like the folders"
    return ""


def _unusable(
    folder: Path, names: list[str], by_folders: DetectedLayout, layout: DetectedLayout
) -> InputError:
    lines = [f"the labels of {folder} seem to be in {first_few(names)}, which cannot be used."]
    lines += layout.notes
    if by_folders.splits:
        data = {"root": str(folder), **by_folders.splits}
        lines.append(
            f"If the classes are in the paths, write a sweep file with data: {as_yaml(data)}"
        )
    return InputError("\n".join(lines))


def _no_classes(folder: Path, contents: FolderContents, layout: DetectedLayout) -> InputError:
    cause = why_no_images(folder, contents) or (
        f"no classes were found for the images of {folder}, such as {contents.images[0]}. Put each "
        "in a folder named for its class, or add a table with the columns path and label. If the "
        'names have the classes, give the source a pattern such as "{label}_*.jpg" in a sweep file.'
    )
    return InputError("\n".join([cause, *layout.notes]))
