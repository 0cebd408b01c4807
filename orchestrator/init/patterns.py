"""Proposing a `pattern` for classes in file names, for nested classes and for a clip's frames."""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import pandas as pd

from adaptation.errors import first_few, plural
from adaptation.names import name_key, named_as_mask, split_named, words
from adaptation.sources.path_pattern import PathPattern
from orchestrator.init.layout import as_yaml
from orchestrator.init.tree import Tree

CLASS_FOLDERS = "{label}/**"
CLIP_WORDS = {"clip", "video", "vid", "seq", "sequence", "frame", "frames", "take", "slice"}
_SUBJECT_WORDS = {"patient", "case", "subject", "study", "lesion", "specimen", "slide"}
_BATCH_WORDS = {"batch", "chunk", "shard", "upload", "export"}
# Words in names that tell where a file came from, and not what it shows.
_NO_CLASS = {"img", "imgs", "image", "images", "photo", "photos", "pic", "screenshot", "copy"}
_NO_CLASS |= {"dsc", "dscn", "dscf", "dji", "pxl", "gopr", "imgp", "cam", "camera", "batch", "part"}
_NO_CLASS |= {"raw", "original", "augmented", "aug", "jpg", "png", "left", "right", *CLIP_WORDS}
_NUMBERED = re.compile(r"[^/]+?([_. -]+(?:frame|f|img|image|slice|t)?[_ -]?)\d+\.\w+", re.I)
_SAMPLE = 10_000
_FEWEST_OF_A_CLASS = 3
_FEWEST_CLIPS = 5  # In each class, if no word such as "clip" says that they are clips.


@dataclass(frozen=True)
class Proposal:
    """The pattern for a set's `labels`, the one that adds its `groups` if any, and notes on them.

    `sure_of_groups` is true if the names themselves speak of clips or patients.
    """

    labels: str = CLASS_FOLDERS
    groups: str | None = None
    sure_of_groups: bool = False
    notes: tuple[str, ...] = ()

    def classes(self, tree: Tree) -> list[str]:
        """Return the distinct labels that it gives a folder's images."""
        if self.labels == CLASS_FOLDERS:
            return list(tree.children)
        return list(PathPattern(self.labels).table(tree.images).label.dropna().unique())

    def source_keys(self, tree: Tree, training: bool) -> dict[str, str]:
        """Return the key `pattern` for a folder's source, or nothing if it needs none.

        Groups that were only guessed apply to training alone, since a name that a held-out set
        shares by chance would take images out of training.
        """
        pattern = self.labels
        if self.groups and (training or (self.sure_of_groups and _matches_all(self.groups, tree))):
            pattern = self.groups
        return {} if pattern == CLASS_FOLDERS else {"pattern": pattern}


def propose(tree: Tree) -> Proposal | None:
    """Return how to read the classes of a folder from its images' paths, or None if none show."""
    in_names = _classes_in_names(tree.images)
    across = in_names is not None and _cut_across_folders(in_names, tree)
    batches = all(_BATCH_WORDS.intersection(words(name)) for name in tree.children)
    if not tree.has_classes or (across and batches):
        note = f"The classes are taken from the file names, by the pattern {as_yaml(in_names)}."
        return Proposal(in_names, notes=(note,)) if in_names else None
    above, classes = 0, list(tree.children.values())
    while _hold_classes(classes):
        above, classes = above + 1, [own for each in classes for own in each.children.values()]
    folders, outer, notes = "*/" * above + "{label}/", first_few(list(tree.children), 3), []
    labels = folders + ("*" if above and not any(each.children for each in classes) else "**")
    if above:
        notes.append(
            f"The classes are taken from the subfolders of {outer}. If those outer folders are the "
            "classes, remove the key pattern."
        )
    elif across:
        notes.append(
            f"The folders {outer} are taken as the classes. If the file names have them, add "
            f"pattern: {as_yaml(in_names)}."
        )
    groups, named, note = _clips(tree, classes, folders)
    if not groups and (nested := [each.path for each in classes if each.has_classes]):
        deeper = as_yaml(f"{folders}{{label}}/**")
        note = (
            f"The subfolders of {first_few(nested, 3)} count as the class above them. If each is a "
            f"class, set pattern to {deeper}."
        )
    return Proposal(labels, groups, named, tuple(filter(None, (*notes, note))))


def _matches_all(pattern: str, tree: Tree) -> bool:
    return all(map(PathPattern(pattern).match, (name for name in tree.images if "/" in name)))


def _letters(name: str) -> str:
    return re.sub(r"[\W\d_]+", "", name_key(name))


def _technical(name: str) -> bool:
    """Return whether a name tells of a file's origin or role, as batch2, IMG and mask do."""
    return bool(_NO_CLASS.intersection(words(name)) or named_as_mask(name) or split_named(name))


def _sound_like_classes(names: list[str]) -> bool:
    """Return whether names differ in their words, unlike site1 and site2, or IMG and DSC."""
    plain = [name for name in names if _letters(name) and not _technical(name)]
    return len(set(map(_letters, plain))) > max(len(names) / 2, 1)


def _hold_classes(folders: list[Tree]) -> bool:
    """Return whether the folders only sort classes, as a/alley, a/attic and b/barn do."""
    inner = [name for folder in folders for name in folder.children]
    return (
        not any(folder.loose for folder in folders)
        and len(set(map(name_key, inner))) == len(inner) > len(folders)
        and 2 * sum(name[-1].isdigit() for name in inner) <= len(inner)  # Not oak_1 or day2.
        and _sound_like_classes(inner)
    )


def _name_patterns() -> Iterator[str]:
    """Yield patterns with the label at each place of a name, the likeliest first."""
    places = sorted(product(range(3), range(4)), key=lambda place: (sum(place), place[0]))[1:]
    for (before, after), mark in product(places, ("_", ".", "-", " ")):
        suffix = ".*" if mark == "." or not after else ""
        yield mark.join(["*"] * before + ["{label}"] + ["*"] * after) + suffix
    yield from ("{label}(*", "{label}[0-9]*.*")


def _classes_in_names(images: list[str]) -> str | None:
    """Return a pattern that finds a class in each file's name, such as red_oak_12.jpg, or None."""
    names = [posixpath.basename(image) for image in images]
    sample, ranks = names[:: max(len(names) // _SAMPLE, 1)], {}
    for text in _name_patterns():
        pattern, sizes = PathPattern(text), Counter[str]()
        if 10 * sum(not pattern.match(name) for name in sample[:100]) > len(sample[:100]):
            continue
        sizes.update(name_key(own["label"]) for own in map(pattern.match, sample) if own)
        common = sum(size for size in sizes.values() if size >= _FEWEST_OF_A_CLASS)
        if common >= 0.9 * len(sample) and _sound_like_classes(list(sizes)):
            # Of red and red_oak, the longer is the class. Of oak and oak_2021, the shorter.
            ranks[text] = not re.search(r"\d|[\W_]$", "".join(sizes)), sizes.total(), len(sizes)
    return max(ranks, key=ranks.__getitem__, default=None)


def _cut_across_folders(pattern: str, tree: Tree) -> bool:
    """Return whether most of the classes that `pattern` finds are in several folders."""
    tables = (PathPattern(pattern).table(each.images[:_SAMPLE]) for each in tree.children.values())
    folders = Counter(label for table in tables for label in table.label.dropna().unique())
    return 2 * sum(count > 1 for count in folders.values()) > len(folders)


def _clips(tree: Tree, classes: list[Tree], folders: str) -> tuple[str | None, bool, str]:
    """Return a pattern that groups each clip's frames, whether it is sure, and a note.

    It is sure if the names have a word such as "clip" or "patient".
    A clip is a subfolder of a class, or what its files' names have before their last number.
    `folders` is the part of the pattern that leads to a class's folder.
    """
    numbered = (_NUMBERED.fullmatch(name) for each in classes for name in each.loose[:_SAMPLE])
    marks = Counter(match[1] for match in numbered if match)
    rests = ["{group}/**", *(f"{{group}}{glob.escape(mark)}*" for mark, _ in marks.most_common(1))]
    for rest in rests:
        if not _matches_all(f"/{folders}{rest}", tree):
            continue
        table = (
            PathPattern(f"/{folders}{rest}").table(tree.images).assign(path=tree.images).dropna()
        )
        sizes = table.groupby(["label", "group"]).size()
        named = _mostly_speak_of(CLIP_WORDS | _SUBJECT_WORDS, table)
        if len(sizes) == len(classes) or sizes.median() < 2:
            continue
        if not named and not _look_like_clips(table):
            continue
        firsts = table.groupby("label").group.min()
        otherwise = "remove the key pattern" if folders == "{label}/" else "write * for {group}"
        subjects = _mostly_speak_of(_SUBJECT_WORDS, table)
        if folders == "{label}/" and firsts.nunique() == 1 and not subjects:
            folders = "{group}/"  # Each class numbers its clips anew.
        note = (
            f"The paths give {plural(len(sizes), 'group')} such as {as_yaml(table.group.iloc[0])}, "
            f"each taken as a clip or as one thing, and kept together. If not, {otherwise}."
        )
        return folders + rest, named, note
    return None, False, ""


def _mostly_speak_of(topic: set[str], table: pd.DataFrame) -> bool:
    """Return whether most groups have one of these words in their own name or in their files'."""
    firsts = table.drop_duplicates("group")
    names = firsts.group + " " + firsts.path.map(posixpath.basename)
    return 2 * sum(not topic.isdisjoint(words(name)) for name in names) > len(names)


def _look_like_clips(table: pd.DataFrame) -> bool:
    """Return whether each class has several numbered groups, whose files count in even steps."""
    if table.groupby("label").group.nunique().min() < _FEWEST_CLIPS:
        return False
    numbers = table.path.str.extract(r"(\d+)\.\w+$")[0].astype(float).sort_values()
    steps = numbers.groupby([table.label, table.group]).diff().dropna()
    even = not steps.empty and steps.value_counts(normalize=True).iloc[0] > 0.5
    return even and table.group.str.contains(r"\d").all()
