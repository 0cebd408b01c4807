"""Sources from the folders alone: classes, splits or domains."""

import glob
import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from adaptation.data.classes import fold
from adaptation.data.masks import mask_patterns
from adaptation.data.usual_names import named_as_images_and_masks, split_named
from adaptation.errors import some
from orchestrator.inputs.layout.findings import Findings, Keys, as_yaml, only_at_top


@dataclass(frozen=True)
class Tree:
    """A folder at `path`, and the paths from there of the images below it."""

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
        return set(map(fold, self.children))

    @property
    def unwrapped(self) -> "Tree":
        """Past any folder that only holds one more, as unpacking an archive leaves."""
        if len(self.children) == 1 and (only := next(iter(self.children.values()))).children:
            return only.unwrapped
        return self

    @property
    def has_classes(self) -> bool:
        names = list(self.children)
        masked = len(names) == 2 and named_as_images_and_masks(names)
        return len(names) > 1 and not masked and 2 * len(self.loose) < len(self.images)

    def shares(self, classes: Collection[str]) -> bool:
        """Whether at least half of its subfolders are among the folded `classes`."""
        return bool(self.names) and 2 * len(self.names & set(classes)) >= len(self.names)


def folder_layout(images: list[str]) -> Findings:
    """It has no splits if the folders give no classes."""
    top, found = Tree(".", images).unwrapped, Findings()
    inner = {name: child.unwrapped for name, child in top.children.items()}
    named = {name: split for name in inner if (split := split_named(name))}
    largest_first = sorted(inner, key=lambda name: -len(inner[name].images))
    if train := next((name for name in largest_first if _is_training_set(name, inner)), None):
        _take_sets(found, inner, train, named)
        if len(named) < 2 <= len(inner):
            found.notes.append(
                f"The folder {train} is taken as the training set. If it is a class, like those "
                f"beside it, set data.train to {as_yaml(top.path)}."
            )
    elif top.has_classes and len(named) < len(inner):
        if subfolders := _common_subfolders(top):
            _take_alike(found, top, subfolders)
        else:
            _take_classes(found, top, list(named))
    return found


def held_out_folders(images: list[str], classes: set[str], found: Findings) -> dict[str, Keys]:
    """Validation and test sets as folders of the folded `classes`, which a table has given."""
    children = Tree(".", images).unwrapped.children
    return {
        split: _class_folders(tree.unwrapped, found, classes)
        for name, tree in children.items()
        if (split := split_named(name)) in ("validation", "test")
        and split not in found.splits
        and tree.unwrapped.shares(classes)
    }


def _is_training_set(name: str, inner: dict[str, Tree]) -> bool:
    """It holds class folders, and its name says so, or else those of all its neighbours do.

    A class called "train" holds no classes, or has neighbours with other subfolders of their own.
    """
    own, others = inner[name], [other for other in inner if other != name]
    if not own.has_classes or all(map(split_named, own.children)):
        return False
    if split_named(name) != "train":
        held_out = (
            split_named(n) in ("validation", "test") or "unlabel" in fold(n) for n in others
        )
        return split_named(name) is None and all(held_out)
    return not others or any(
        split_named(other) or not inner[other].children or inner[other].shares(own.names)
        for other in others
    )


def _take_classes(found: Findings, top: Tree, named_as_splits: list[str]) -> None:
    found.splits["train"] = _class_folders(top, found)
    for name in named_as_splits:
        found.notes.append(
            f"The folder {name} is taken as a class, like those beside it. If it is none, add "
            f"exclude: {as_yaml([only_at_top(name)])} to data.train."
        )
    if nested := [tree.path for tree in top.children.values() if tree.has_classes]:
        found.notes.append(
            f"The subfolders of {some(nested, 3)} count as the class above them. If they are the "
            "classes, set data.train to the folder that holds them."
        )


def _common_subfolders(top: Tree) -> list[str]:
    """Those of the fullest folder, if all the others hold mostly the same."""
    fullest = max(top.children.values(), key=lambda tree: len(tree.children))
    alike = all(tree.shares(fullest.names) and not tree.loose for tree in top.children.values())
    return list(fullest.children) if alike and len(fullest.children) > 1 else []


def _take_alike(found: Findings, top: Tree, subfolders: list[str]) -> None:
    """For folders that all hold the same subfolders."""
    splits = {split_named(name): name for name in subfolders}
    if "train" in splits and None not in splits and len(splits) == len(subfolders):
        found.notes.append(f"Each class has its splits as subfolders: {some(subfolders)}.")
        for split, own in splits.items():
            others = [f"/*/{glob.escape(name)}" for name in subfolders if name != own]
            found.splits[str(split)] = {"path": top.path, "exclude": others}
    elif named_as_images_and_masks(subfolders):
        found.splits["train"] = _class_folders(top, found)
    else:
        named = {name: split for name in top.children if (split := split_named(name))}
        train = max(top.children, key=lambda n: (n not in named, len(top.children[n].images)))
        found.notes.append(
            f"The folders {some(list(top.children))} hold the same subfolders, so those are taken "
            f"as the classes, and {train} is trained on. To train on another, swap "
            "it with data.train. If the outer folders are the classes, set data.train to "
            f"{as_yaml(top.path)} and remove the others."
        )
        _take_sets(found, top.children, train, named)


def _take_sets(found: Findings, trees: dict[str, Tree], train: str, named: dict[str, str]) -> None:
    """Any other folder with the same classes is a shifted set."""
    found.splits["train"] = _class_folders(trees[train], found)
    for name, tree in trees.items():
        if name == train or not tree.shares(trees[train].names):
            continue
        source = _class_folders(tree, found, trees[train].names)
        if (split := named.get(name)) and split not in found.splits:
            found.splits[split] = source
        else:
            found.ood.append(source if tree.path.endswith(name) else source | {"name": name})
            found.notes.append(f"{tree.path} has the same classes, and is listed under data.ood.")


def _class_folders(tree: Tree, found: Findings, classes: Collection[str] | None = None) -> Keys:
    """The source for a folder of class folders. `classes` are those of training, folded."""
    source: Keys = {"path": tree.path}
    inside = [name for name in tree.images if "/" in name]
    if masks := mask_patterns(inside, [name.partition("/")[0] for name in inside]):
        found.notes.append(
            f"Each class has what look like masks, with the same file names as its images. They "
            f"are left out by exclude: {as_yaml(masks)}."
        )
    if exclude := masks + list(map(only_at_top, tree.loose)):
        source["exclude"] = exclude
    if strangers := [name for name in tree.children if classes and fold(name) not in classes]:
        source["class_map"] = dict.fromkeys(strangers)
        found.notes.append(
            f"Training has no class {some(strangers)}, so class_map drops that from {tree.path}. "
            "If it has one under another name, put that name in place of null."
        )
    return source
