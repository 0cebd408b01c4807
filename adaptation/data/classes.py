"""Class names: matched between sets by name, whatever their case or Unicode form."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from adaptation.data.listing import Listing
from adaptation.errors import InputError, counted, some, suggest

ClassMap = Mapping[str, str | None]


def fold(name: str) -> str:
    """The form in which two names are compared. A spreadsheet may write 1 as 1.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", _caseless(name))


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct classes in order, each under the first of its spellings."""
    spellings = {fold(label): label for label in sorted(set(labels), reverse=True)}
    ordered = sorted(spellings.values(), key=_caseless)
    return tuple(unicodedata.normalize("NFC", name) for name in ordered)


def merged_spellings(labels: Iterable[str]) -> list[str]:
    """For each class that is written in several ways, those ways."""
    spellings = defaultdict(set)
    for label in set(labels):
        spellings[fold(label)].add(f'"{unicodedata.normalize("NFC", label)}"')
    return sorted(" and ".join(sorted(ways)) for ways in spellings.values() if len(ways) > 1)


def apply_class_map(listing: Listing, class_map: ClassMap) -> Listing:
    """Rename classes, and drop those that map to None."""
    labels = listing.table.label
    present = {fold(label): label for label in labels.unique()}
    for name in class_map:
        if fold(name) not in present:
            raise InputError(
                f'class_map names "{name}", which is no class here. '
                f"{suggest(name, sorted(present.values()))}"
            )
    targets = {fold(name): target for name, target in class_map.items()}
    renamed = labels.map({label: targets.get(fold(label), label) for label in labels.unique()})
    if renamed.isna().all():
        raise InputError("class_map drops every image. Keep a class, or remove the source.")
    return listing.relabelled(renamed)[renamed.notna()]


def require_labels(listing: Listing) -> None:
    loose = list(listing.table.image[listing.table.label == ""])
    if loose:
        raise InputError(
            f"there is no class for {counted(len(loose), 'image')}: {some(loose, 3)}. "
            "Put each in a folder named for its class, or leave it out with exclude. For a table, "
            "name the column that has the classes, as in columns: {label: species}."
        )


def match_classes(listing: Listing, classes: Sequence[str]) -> Listing:
    """The listing with each label spelt as in `classes`."""
    require_labels(listing)
    known = {fold(name): name for name in classes}
    labels = listing.table.label
    strangers = sorted(label for label in labels.unique() if fold(label) not in known)
    if strangers:
        guesses = {
            name: next((known[near] for near in get_close_matches(fold(name), known, 1)), None)
            for name in strangers
        }
        quoted = [f'"{name}"' for name in strangers]
        raise InputError(
            f"no training class matches {some(quoted)}. "
            f"The training classes are {some(classes, 20)}.\n"
            f"Add class_map: {json.dumps(guesses, ensure_ascii=False)}, "
            "with a training class for each, or null to drop it."
        )
    return listing.relabelled(labels.map({label: known[fold(label)] for label in labels.unique()}))
