"""Finding the file that a table means by a name without its folder or suffix, or a foreign path."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from adaptation.data.classes import fold


class ImageIndex:
    """Over paths with forward slashes, all from one folder."""

    def __init__(self, paths: Iterable[str]) -> None:
        # Under each ending of its path, with the suffix and without.
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for path in paths:
            *folders, name = _parts(path)
            self._folders.update(folders)
            for form in {name, posixpath.splitext(name)[0]}:
                for start in range(len(folders) + 1):
                    self._by_ending["/".join([*folders[start:], form])].append(path)

    def matches(self, name: str) -> list[str]:
        """The files whose paths end in the longest ending of `name`.

        A folder that is here is never dropped from the name: if oak/3.jpg is gone, pine/3.jpg
        does not stand in for it.
        """
        parts = _parts(name)
        for start in range(len(parts)):
            if found := self._by_ending.get("/".join(parts[start:])):
                return found
            if self._folders.issuperset(parts[start:-1]):
                break
        return []


def _parts(path: str) -> list[str]:
    return [fold(part) for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
