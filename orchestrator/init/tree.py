"""A folder as a tree of its images' paths."""

import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from adaptation.names import named_as_images_and_masks
from adaptation.sources.matching import NameIndex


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
        """Return whether at least half of its subfolders are among `classes`."""
        return mostly_among(self.children, classes)


def mostly_among(names: Collection[str], classes: Collection[str]) -> bool:
    """Return whether there are `names`, and at least half of them match one of the `classes`."""
    index = NameIndex(classes)
    return bool(names) and 2 * sum(name in index for name in names) >= len(names)
