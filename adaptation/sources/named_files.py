"""Finding the file that each row of a table names."""

import os
import posixpath
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.images.archives import image_exists
from adaptation.images.formats import named_as_image
from adaptation.names import name_key
from adaptation.sources.folders import Exclusion, scan
from adaptation.sources.matching import ImageIndex, Match, describe_matches

Lines = Callable[[pd.Index], str]  # Says where rows are in their file, as in "line 2, 7".


def find_files(
    names: pd.Series, folder: Path, search: bool, exclusion: Exclusion, lines: Lines
) -> tuple[pd.Series, tuple[str, ...]]:
    """Return each name's file, relative to `folder`, and notes on how they were matched.

    With `search`, a file may be anywhere below the folder. A name that matches no file is returned
    as it is, and is reported with the unreadable files.
    """
    if len(odd := names[names.str.contains("\0", regex=False)]):
        raise InputError(f"the name on {lines(odd.index)} has a NUL character. Remove it.")
    names = names.str.replace("\\", "/")
    look_up, matches = (_anywhere_below if search else _along_path)(folder), {}
    for name in names.unique():
        found, difference = look_up(name)
        kept = [each for each in found if not exclusion.covers(each)] if found[1:] else found
        matches[name] = Match(kept or found[:1], difference)
        if len(kept) > 1:
            raise InputError(
                f'the name on {lines(names.index[names == name])} is ambiguous: "{name}" may be '
                f"{first_few(kept, 3)}. Point images at the right folder, or leave the others out "
                "with exclude."
            )
    if not any(match.found for match in matches.values()):
        raise _none_found(names, folder)
    files = names.map({name: (match.found or [name])[0] for name, match in matches.items()})
    _require_one_name_each(names, files, lines)
    return files, describe_matches(matches, "name")


def _anywhere_below(folder: Path) -> Callable[[str], Match]:
    files = scan(folder).images
    exact, index = set(files), cache(lambda: ImageIndex(files))
    return lambda name: Match([name]) if name in exact else index().match(name)


def _along_path(folder: Path) -> Callable[[str], Match]:
    """Return a function that follows a name's path, and matches each part that does not exist."""

    @cache
    def index(place: str, of_folders: bool) -> ImageIndex:
        _, folders, files = next(os.walk(folder / place), ("", [], []))
        return ImageIndex(sorted(folders if of_folders else filter(named_as_image, files)))

    def look_up(name: str) -> Match:
        if image_exists(folder / name):
            return Match([name])
        parts, place, differences = PurePosixPath(name).parts, "", set[str]()
        for depth, part in enumerate(parts, 1):
            last = depth == len(parts)
            if last or not os.path.isdir(folder / place / part):  # noqa: PTH112  (It never raises.)
                found, difference = index(place, not last).match(part)
                if len(found) != 1:
                    return Match([str(PurePosixPath(place, each)) for each in found if last])
                part = found[0]
                differences.add(difference)
            place = str(PurePosixPath(place, part))
        return Match([place] if parts else [], " and ".join(sorted(differences - {""})))

    return look_up


def _require_one_name_each(names: pd.Series, files: pd.Series, lines: Lines) -> None:
    """Refuse names that match one file, but differ in their folders or in more than a suffix."""
    names = names[files.duplicated(keep=False)]
    folders = names.map(lambda name: name_key(posixpath.dirname(name)))
    for parts in (folders[folders != ""], names.map(_stem)):
        counts = parts.groupby(files).nunique()
        if len(shared := counts.index[counts > 1]):
            both = names[files[names.index] == shared[0]]
            raise InputError(
                f"{first_few(list(both.unique()), 2)} on {lines(both.index)} would all be "
                f"{shared[0]}, which is ambiguous. Move or rename the images to match the table."
            )


def _stem(name: str) -> str:
    own = posixpath.basename(name)
    return name_key(own.rpartition(".")[0] if named_as_image(own) else own)


def _none_found(names: pd.Series, folder: Path) -> InputError:
    example = names.iloc[0]
    foreign = PureWindowsPath(example).anchor or re.match(r"\w+://", example)
    cause = "They look like another machine's paths. " if foreign else ""
    return InputError(
        f"no file in {folder} is found for {plural(len(names), 'name')}, such as "
        f'"{example}". {cause}Give the source the key images, with the folder that holds '
        "them: there, names need no folder or extension."
    )
