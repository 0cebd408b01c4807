"""Finding the images in a folder and its subfolders."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from pathlib import Path

from adaptation.errors import InputError, first_few, plural
from adaptation.images.formats import ARCHIVE_SUFFIXES, UNREAD_SUFFIXES, is_image
from adaptation.names import name_key
from adaptation.progress import counting
from adaptation.sources.declared_splits import split_folders
from adaptation.sources.listing import Listing
from adaptation.sources.options import DEFAULT_OPTIONS, ReadOptions
from adaptation.sources.path_pattern import with_fields

MAX_DEPTH = 100
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r", "dicomdir"}


@dataclass(frozen=True)
class FolderContents:
    """A folder's images and other files, as sorted relative paths with forward slashes."""

    images: list[str]
    others: list[str]


class Exclusion:
    """Glob patterns, each of which may match a file or folder at any depth.

    One that starts with a slash matches only from the top.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = {pattern: _compiled(pattern) for pattern in patterns}

    def covers(self, path: str) -> bool:
        return any(each.match(f"/{name_key(path)}/") for each in self._patterns.values())

    def annotate(self, listing: Listing, excluded: Sequence[str]) -> Listing:
        """Add a note of what was excluded to the listing, and a warning for each unused pattern."""
        notes = [f"exclude leaves out {plural(len(excluded), 'image')}."] if excluded else []
        warnings = [
            f'exclude has "{pattern}", which matches no image.'
            for pattern, compiled in self._patterns.items()
            if not any(compiled.match(f"/{name_key(path)}/") for path in excluded)
        ]
        return replace(
            listing, notes=(*listing.notes, *notes), warnings=(*listing.warnings, *warnings)
        )


def _compiled(pattern: str) -> re.Pattern[str]:
    plain = name_key(pattern).replace("\\", "/")
    start = "" if plain.startswith(("/", "./")) else "*"
    core = plain.removeprefix("./").replace("**/", "").strip("/")
    return re.compile(translate(f"{start}/{core}/*"))


def scan(folder: Path) -> FolderContents:
    """Return all files below a folder, except hidden ones and those such as Thumbs.db."""
    contents = FolderContents([], [])
    with counting("Listing") as add:
        for entry, name in _walk(folder):
            # A broken link stands for a file, and is reported as missing. A pipe is never opened.
            is_file = entry.is_file() or not os.path.exists(entry)  # noqa: PTH110
            (contents.images if is_file and is_image(entry) else contents.others).append(name)
            add(1)
    for names in (contents.images, contents.others):
        names.sort(key=lambda name: name.split("/"))
    return contents


def _walk(top: Path) -> Iterator[tuple[os.DirEntry[str], str]]:
    """Yield each file with its relative path.

    A folder is entered once, however many links lead to it, and by its own name if possible.
    """
    folders, links = deque([(str(top), "")]), deque[tuple[str, str]]()
    seen = {str(above) for above in top.resolve().parents}
    while folders or links:
        folder, prefix = (folders or links).popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        if prefix.count("/") > MAX_DEPTH:
            raise InputError(
                f"{top / prefix.partition('/')[0]} nests folders past the limit of {MAX_DEPTH} "
                "levels. Move the images up."
            )
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
                continue
            if entry.name != entry.name.encode(errors="replace").decode():
                raise InputError(f"the name of {os.fsencode(entry)!r} is not UTF-8. Rename it.")
            if entry.is_dir():
                below = links if entry.is_symlink() else folders
                below.append((entry.path, f"{prefix}{entry.name}/"))
            else:
                yield entry, prefix + entry.name


def why_no_images(folder: Path, contents: FolderContents) -> str:
    """Return an error message if the folder has no images, and else ""."""
    if contents.images:
        return ""
    if archives := [name for name in contents.others if name.lower().endswith(ARCHIVE_SUFFIXES)]:
        return f"{folder} holds no images, but {first_few(archives, 3)}. Unpack it first."
    held = f", only {describe_files(contents.others)}" if contents.others else ""
    return f"{folder} holds no images{held}. Point at a folder of class folders, or at a table."


def describe_files(names: Sequence[str]) -> str:
    """Return the files' names if they are few, and else a count for each suffix."""
    if len(names) <= 5:
        return first_few(names)
    suffixes = Counter(Path(name).suffix.lower() or "without a suffix" for name in names)
    return first_few([f"{count:,} {suffix}" for suffix, count in suffixes.most_common()])


def list_folder(folder: Path, options: ReadOptions = DEFAULT_OPTIONS) -> Listing:
    """Return every image below `folder`, labelled by the first subfolder that is not a split's.

    A pattern's fields take the place of those labels and splits.
    """
    contents, exclusion = scan(folder), Exclusion(options.exclude)
    if cause := why_no_images(folder, contents):
        raise InputError(cause)
    names = [name for name in contents.images if not exclusion.covers(name)]
    if not names:
        raise InputError(f"exclude leaves no image in {folder}. Make its patterns narrower.")
    splits, within = split_folders(names)
    if not any("/" in name for name in within):  # They are classes that sound like splits.
        splits, within = [""] * len(names), names
    labels = [name.partition("/")[0] if "/" in name else "" for name in within]
    listing = Listing.of([str(folder / name) for name in names], labels, splits=splits)
    listing = _with_skipped(listing, [n for n in contents.others if not exclusion.covers(n)])
    if options.pattern:
        listing = with_fields(listing, names, options.pattern, options.split)
    return exclusion.annotate(listing, [name for name in contents.images if exclusion.covers(name)])


def _with_skipped(listing: Listing, others: list[str]) -> Listing:
    if not others:
        return listing
    note = f"skipped {plural(len(others), 'other file')}: {describe_files(others)}."
    unread = [name for name in others if name.lower().endswith(UNREAD_SUFFIXES + ARCHIVE_SUFFIXES)]
    warning = f"{describe_files(unread)} may hold images, but not in a format that is read."
    return replace(listing, notes=(note,), warnings=(warning,) if unread else ())
