"""Matching a table's names to files, when they lack a folder or suffix or are from elsewhere."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from adaptation.names import name_key


class ImageIndex:
    """Looks up files by the ending of their paths, which are relative and use forward slashes."""

    def __init__(self, paths: Iterable[str]) -> None:
        # Each path is listed under all its endings, both with its suffix and without.
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for path in paths:
            *folders, name = _parts(path)
            self._folders.update(folders)
            for form in {name, posixpath.splitext(name)[0]}:
                for start in range(len(folders) + 1):
                    self._by_ending["/".join([*folders[start:], form])].append(path)

    def matches(self, name: str) -> list[str]:
        """Return the files whose paths end in the longest ending of `name` that any file has.

        A folder that exists is never dropped from the name: if oak/3.jpg is gone, pine/3.jpg does
        not match in its place.
        """
        parts = _parts(name)
        for start in range(len(parts)):
            if found := self._by_ending.get("/".join(parts[start:])):
                return found
            if self._folders.issuperset(parts[start:-1]):
                break
        return []


def _parts(path: str) -> list[str]:
    return [name_key(part) for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
