"""Detecting sources from folder names alone, which may be classes, splits or domains."""

import glob
import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from adaptation.errors import first_few
from adaptation.names import name_key, named_as_images_and_masks, split_named
from orchestrator.init.layout import DetectedLayout, Keys, as_yaml, only_at_top


@dataclass(frozen=True)
class Tree:
    """A folder at `path`, with the relative paths of all the images below it."""

    path: str
    images: list[str]

    @cached_property
    def children(self) -> dict[str, "Tree"]:
        below = defaultdict(list)
        for folder, slash, rest in (name.partition("/") for name in self.images):
            if slash:
                below[folder].append(rest)
        return {
            name: Tree(posixpath.normpath(f"{self.path}/{name}"), rest)
            for name, rest in below.items()
        }

    @property
    def loose(self) -> list[str]:
        return [name for name in self.images if "/" not in name]

    @property
    def names(self) -> set[str]:
        return set(map(name_key, self.children))

    @property
    def unwrapped(self) -> "Tree":
        """The first folder, from this one down, that is not just a wrapper around one other."""
        if len(self.children) == 1 and (only := next(iter(self.children.values()))).children:
            return only.unwrapped
        return self

    @property
    def has_classes(self) -> bool:
        names = list(self.children)
        masked = len(names) == 2 and named_as_images_and_masks(names)
        return len(names) > 1 and not masked and 2 * len(self.loose) < len(self.images)

    def has_classes_among(self, classes: Collection[str]) -> bool:
        """Return whether at least half of its subfolders' name keys are among `classes`."""
        return bool(self.names) and 2 * len(self.names & set(classes)) >= len(self.names)


def folder_layout(images: list[str]) -> DetectedLayout:
    """Return the layout that the images' folders suggest.

    It has no splits if they show no classes.
    """
    top, layout = Tree(".", images).unwrapped, DetectedLayout()
    inner = {name: child.unwrapped for name, child in top.children.items()}
    named = {name: split for name in inner if (split := split_named(name))}
    largest_first = sorted(inner, key=lambda name: -len(inner[name].images))
    if train := next((name for name in largest_first if _is_training_set(name, inner)), None):
        _take_sets(layout, inner, train, named)
        if len(named) < 2 <= len(inner):
            layout.notes.append(
                f"The folder {train} is taken as the training set. If it is a class, like those "
                f"beside it, set data.train to {as_yaml(top.path)}."
            )
    elif top.has_classes and len(named) < len(inner):
        if subfolders := _common_subfolders(top):
            _take_alike(layout, top, subfolders)
        else:
            _take_classes(layout, top, list(named))
    return layout


def held_out_folders(
    images: list[str], classes: set[str], layout: DetectedLayout
) -> dict[str, Keys]:
    """Return sources for validation and test folders that have the `classes` of a table."""
    children = Tree(".", images).unwrapped.children
    return {
        split: _class_folders(tree.unwrapped, layout, classes)
        for name, tree in children.items()
        if (split := split_named(name)) in ("validation", "test")
        and split not in layout.splits
        and tree.unwrapped.has_classes_among(classes)
    }


def _is_training_set(name: str, inner: dict[str, Tree]) -> bool:
    """Return whether the folder `name` is the training set.

    It must hold class folders, and either its own name says so or all its siblings are named as
    held-out sets. A class called "train" is told apart by holding no class folders, or by having
    siblings with other subfolders.
    """
    own, others = inner[name], [other for other in inner if other != name]
    if not own.has_classes or all(map(split_named, own.children)):
        return False
    if split_named(name) != "train":
        held_out = (
            split_named(n) in ("validation", "test") or "unlabel" in name_key(n) for n in others
        )
        return split_named(name) is None and all(held_out)
    return not others or any(
        split_named(other) or not inner[other].children or inner[other].has_classes_among(own.names)
        for other in others
    )


def _take_classes(layout: DetectedLayout, top: Tree, named_as_splits: list[str]) -> None:
    """Add the layout in which the top folders are the classes."""
    layout.splits["train"] = _class_folders(top, layout)
    for name in named_as_splits:
        layout.notes.append(
            f"The folder {name} is taken as a class, like those beside it. If it is none, add "
            f"exclude: {as_yaml([only_at_top(name)])} to data.train."
        )
    if nested := [tree.path for tree in top.children.values() if tree.has_classes]:
        layout.notes.append(
            f"The subfolders of {first_few(nested, 3)} count as the class above them. If they are "
            "the classes, set data.train to the folder that holds them."
        )


def _common_subfolders(top: Tree) -> list[str]:
    """Return the subfolders that nearly all of the top folders have in common, if there are any."""
    fullest = max(top.children.values(), key=lambda tree: len(tree.children))
    alike = all(
        tree.has_classes_among(fullest.names) and not tree.loose for tree in top.children.values()
    )
    return list(fullest.children) if alike and len(fullest.children) > 1 else []


def _take_alike(layout: DetectedLayout, top: Tree, subfolders: list[str]) -> None:
    """Add the layout for top folders that all have the same subfolders.

    Those may be splits within classes, images beside masks, or classes within domains.
    """
    splits = {split_named(name): name for name in subfolders}
    if "train" in splits and None not in splits and len(splits) == len(subfolders):
        layout.notes.append(f"Each class has its splits as subfolders: {first_few(subfolders)}.")
        for split, own in splits.items():
            others = [f"/*/{glob.escape(name)}" for name in subfolders if name != own]
            layout.splits[str(split)] = {"path": top.path, "exclude": others}
    elif named_as_images_and_masks(subfolders):
        layout.splits["train"] = _class_folders(top, layout)
    else:
        named = {name: split for name in top.children if (split := split_named(name))}
        train = max(top.children, key=lambda n: (n not in named, len(top.children[n].images)))
        layout.notes.append(
            f"The folders {first_few(list(top.children))} hold the same subfolders, so those are "
            f"taken as the classes, and {train} is trained on. To train on another, swap "
            "it with data.train. If the outer folders are the classes, set data.train to "
            f"{as_yaml(top.path)} and remove the others."
        )
        _take_sets(layout, top.children, train, named)


def _take_sets(
    layout: DetectedLayout, trees: dict[str, Tree], train: str, named: dict[str, str]
) -> None:
    """Add `train`, and every other folder with its classes as a held-out set or an OOD set."""
    layout.splits["train"] = _class_folders(trees[train], layout)
    for name, tree in trees.items():
        if name == train or not tree.has_classes_among(trees[train].names):
            continue
        source = _class_folders(tree, layout, trees[train].names)
        if (split := named.get(name)) and split not in layout.splits:
            layout.splits[split] = source
        else:
            layout.ood.append(source if tree.path.endswith(name) else source | {"name": name})
            layout.notes.append(f"{tree.path} has the same classes, and is listed under data.ood.")


def _class_folders(
    tree: Tree, layout: DetectedLayout, classes: Collection[str] | None = None
) -> Keys:
    """Return the source for a folder of class folders.

    `classes` has the name keys of the training classes, and any other class is dropped.
    """
    source: Keys = {"path": tree.path}
    if exclude := list(map(only_at_top, tree.loose)):
        source["exclude"] = exclude
    if unmatched := [name for name in tree.children if classes and name_key(name) not in classes]:
        source["class_map"] = dict.fromkeys(unmatched)
        layout.notes.append(
            f"Training has no class {first_few(unmatched)}, so class_map drops that from "
            f"{tree.path}. If it has one under another name, put that name in place of null."
        )
    return source
