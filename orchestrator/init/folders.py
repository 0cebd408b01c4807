"""Detecting sources from paths alone, whose folders may be classes, splits or domains."""

from collections.abc import Collection

from adaptation.errors import first_few
from adaptation.names import (
    name_key,
    named_as_held_out,
    named_as_images_and_masks,
    split_named,
    words,
)
from adaptation.sources.matching import NameIndex
from orchestrator.init.layout import DetectedLayout, Keys, as_yaml, only_at_top
from orchestrator.init.patterns import CLIP_WORDS, Proposal, propose
from orchestrator.init.tree import Tree, mostly_among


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
    elif len(named) < max(len(inner), 1) and propose(top):
        _take_classes(layout, top, [])
    return layout


def held_out_folders(
    images: list[str], classes: set[str], layout: DetectedLayout
) -> dict[str, Keys]:
    """Return sources for validation and test folders that have the `classes` of a table."""
    children = Tree(".", images).unwrapped.children
    return {
        split: _source(tree.unwrapped, Proposal(), layout, classes)
        for name, tree in children.items()
        if named_as_held_out(name)
        and (split := str(split_named(name))) not in layout.splits
        and tree.unwrapped.has_classes_among(classes)
    }


def _is_training_set(name: str, inner: dict[str, Tree]) -> bool:
    """Return whether the folder `name` is the training set.

    It must hold classes, and either its own name says so or all its siblings are named as held-out
    sets. A class called "train" is told apart by holding no classes, or by having siblings with
    other subfolders.
    """
    own, others = inner[name], [other for other in inner if other != name]
    if not own.has_classes:  # They may be in its file names, if all beside it are held out.
        beside_held_out = all(map(_not_for_training, others)) and not _not_for_training(name)
        return beside_held_out and bool(propose(own))
    if all(map(split_named, own.children)):
        return False
    if split_named(name) != "train":
        return split_named(name) is None and all(map(_not_for_training, others))
    return not others or any(
        split_named(other)
        or not inner[other].children
        or inner[other].has_classes_among(own.children)
        for other in others
    )


def _not_for_training(name: str) -> bool:
    return named_as_held_out(name) or "unlabel" in name_key(name)


def _take_classes(layout: DetectedLayout, top: Tree, named_as_splits: list[str]) -> None:
    """Add the layout in which the whole folder is the training set."""
    _take_training(layout, top)
    for name in named_as_splits:
        layout.notes.append(
            f"The folder {name} is taken as a class, like those beside it. If it is none, add "
            f"exclude: {as_yaml([only_at_top(name)])} to data.train."
        )


def _common_subfolders(top: Tree) -> list[str]:
    """Return the subfolders that nearly all of the top folders have in common, if there are any."""
    fullest = max(top.children.values(), key=lambda tree: len(tree.children))
    alike = all(
        tree.has_classes_among(fullest.children) and not tree.loose
        for tree in top.children.values()
    )
    clips = all(CLIP_WORDS.intersection(words(name)) for name in fullest.children)
    return list(fullest.children) if alike and len(fullest.children) > 1 and not clips else []


def _take_alike(layout: DetectedLayout, top: Tree, subfolders: list[str]) -> None:
    """Add the layout for top folders that all have the same subfolders.

    Those may be splits within classes, images beside masks, or classes within domains.
    """
    splits = {split_named(name): name for name in subfolders}
    if "train" in splits and None not in splits and len(splits) == len(subfolders):
        layout.notes.append(f"Each class has its splits as subfolders: {first_few(subfolders)}.")
        for split, own in splits.items():
            pattern = "/{label}/{split}/**"
            layout.splits[str(split)] = {"path": top.path, "pattern": pattern, "split": own}
    elif named_as_images_and_masks(subfolders):
        layout.splits["train"] = _source(top, Proposal(), layout)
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


def _take_training(layout: DetectedLayout, tree: Tree) -> Proposal:
    """Add a folder as the training set, and return how its paths are read."""
    proposal = propose(tree) or Proposal()
    layout.notes += proposal.notes
    layout.splits["train"] = _source(tree, proposal, layout)
    return proposal


def _take_sets(
    layout: DetectedLayout, trees: dict[str, Tree], train: str, named: dict[str, str]
) -> None:
    """Add `train`, and every other folder with its classes as a held-out set or an OOD set."""
    proposal = _take_training(layout, trees[train])
    classes = proposal.classes(trees[train])
    for name, tree in trees.items():
        if name == train or not mostly_among(proposal.classes(tree), classes):
            continue
        source = _source(tree, proposal, layout, classes)
        if (split := named.get(name)) and split not in layout.splits:
            layout.splits[split] = source
        else:
            layout.ood.append(source if tree.path.endswith(name) else source | {"name": name})
            layout.notes.append(f"{tree.path} has the same classes, and is listed under data.ood.")


def _source(
    tree: Tree, proposal: Proposal, layout: DetectedLayout, classes: Collection[str] = ()
) -> Keys:
    """Return the source for a folder.

    For a held-out or OOD set, `classes` are those of training, and any other class is dropped.
    """
    source: Keys = {"path": tree.path, **proposal.source_keys(tree, training=not classes)}
    if "/" in proposal.labels and (exclude := list(map(only_at_top, tree.loose))):
        source["exclude"] = exclude
    index = NameIndex(classes)
    if classes and (unmatched := [name for name in proposal.classes(tree) if name not in index]):
        source["class_map"] = dict.fromkeys(unmatched)
        layout.notes.append(
            f"Training has no class {first_few(unmatched)}, so class_map drops that from "
            f"{tree.path}. If it has one under another name, put that name in place of null."
        )
    return source
