"""The one rule by which a table's names are matched to files, and labels to classes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from adaptation.errors import plural
from adaptation.names import name_key
from adaptation.sources.folders import MAX_DEPTH

# What a labelling tool puts in front of an uploaded file's name: a UUID, or its first part.
_UPLOAD_PREFIX = re.compile(
    r"(?<![^/])[0-9a-f]{8}(?:-|(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_])(?![0-9a-f]{4}-[0-9a-f]{4}-)"
    r"(?=[^/]+$)"
)
_LEADING_ZEROS = re.compile(r"^0+(?=\d+(?:\.\w+)?$)")


class Match(NamedTuple):
    """The known names that a name may stand for, and the `difference` that was ignored, if any."""

    found: list[str]
    difference: str = ""


class NameIndex:
    """Looks up known names, such as classes, by names that another program may have changed.

    A name with fewer changes is preferred. If several remain, the caller must not choose.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self._known: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        self._by_exact_key: dict[str, dict[str, list[str]]] = {}
        for name in known:
            parts = list(map(_loose, self._parts(name)))
            self._folders.update(parts[:-1])
            for ending in self._endings(parts):
                self._known[ending].append(name)

    def __contains__(self, name: str) -> bool:
        return bool(self.match(name).found)

    def match(self, name: str) -> Match:
        """Return the known names that end in the longest ending of `name` that any of them has.

        A folder that exists is never dropped from the name: if oak/3.jpg is gone, pine/3.jpg does
        not match in its place.
        """
        spellings = [(self._parts(text), change) for text, change in _spellings(name)]
        for length in range(max(len(parts) for parts, _ in spellings), 0, -1):
            in_known_folder = False
            for parts, change in spellings:
                if len(parts) < length:
                    continue
                loose = list(map(_loose, parts[-length:]))
                if (key := "/".join(loose)) in self._known:
                    found, difference = self._closest(key, "/".join(parts[-length:]))
                    if not change and not difference and not self._spelt_alike(name, found[0]):
                        difference = "case or Unicode form"
                    return Match(found, " and ".join(filter(None, (change, difference))))
                in_known_folder |= self._folders.issuperset(loose[:-1])
            if in_known_folder:
                break
        return Match([])

    def _closest(self, loose: str, exact: str) -> Match:
        """Return the names under a loose key: only those with the `exact` key, if any has it."""
        found = self._known[loose]
        if (by_key := self._by_exact_key.get(loose)) is None:
            by_key = defaultdict(list)
            for name in found:
                for ending in self._endings(self._parts(name)):
                    by_key[ending].append(name)
            if len(found) > 1:  # Sorting them again for each row would take quadratic time.
                self._by_exact_key[loose] = by_key
        if exact in by_key:
            return Match(by_key[exact])
        endings = {own.replace(" ", "_") for own in self._endings(self._parts(found[0]))}
        spaced = exact.replace(" ", "_") in endings
        return Match(found, "underscores for spaces" if spaced else "leading zeros")

    def _parts(self, name: str) -> list[str]:
        return [name_key(name)]

    def _endings(self, parts: list[str]) -> Iterable[str]:
        return parts

    def _spelt_alike(self, name: str, known: str) -> bool:
        return name == known


class ImageIndex(NameIndex):
    """Looks up files, whose paths are relative, by names that may also lack folders or a suffix."""

    def _parts(self, name: str) -> list[str]:
        return list(map(name_key, _path_parts(name)))

    def _endings(self, parts: list[str]) -> Iterable[str]:
        *folders, name = parts
        forms = {name, posixpath.splitext(name)[0]}
        return ["/".join([*folders[i:], form]) for i in range(len(parts)) for form in forms]

    def _spelt_alike(self, name: str, known: str) -> bool:
        return _path_parts(known)[-1].startswith(_path_parts(name)[-1].removesuffix(".0"))


def _path_parts(path: str) -> list[str]:
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]
    return parts[-MAX_DEPTH - 1 :]  # No file lies deeper.


def _loose(key: str) -> str:
    """Return a name's key without what spreadsheets and uploads lose: leading zeros, and spaces."""
    return _LEADING_ZEROS.sub("", key).replace(" ", "_")


def _spellings(name: str) -> Iterator[tuple[str, str]]:
    """Yield the name, and then what it may have been before a change, with that change."""
    texts = {name: ""}
    if not set("%+?").isdisjoint(name):
        address, _, query = name.partition("?")
        in_url = [address, query.rpartition("=")[2]] if "=" in query else [name]
        for text in (*map(unquote, in_url), *map(unquote_plus, in_url)):
            texts.setdefault(text, "URL quoting")
    yield from texts.items()
    for text, change in texts.items():
        if (plain := _UPLOAD_PREFIX.sub("", text)) != text:
            yield plain, f"{change} and an upload prefix" if change else "an upload prefix"


def describe_matches(matches: Mapping[str, Match], noun: str) -> tuple[str, ...]:
    """Return a note for each kind of difference that was ignored, with a count and an example."""
    by_difference = defaultdict(list)
    for name, match in matches.items():
        if match.difference:
            by_difference[match.difference].append(f'"{name}" is {match.found[0]}')
    return tuple(
        f"matched {plural(len(examples), noun)} by ignoring {difference}: {examples[0]}."
        for difference, examples in by_difference.items()
    )
