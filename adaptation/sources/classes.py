"""Matching classes between sets by name."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from adaptation.errors import InputError, first_few, plural, suggest
from adaptation.names import caseless, name_key
from adaptation.sources.listing import Listing
from adaptation.sources.matching import NameIndex, describe_matches

ClassMap = Mapping[str, str | None]

_GUESSES = 20  # Each guess compares a name with every class.


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct classes in sorted order, each in its commonest spelling."""
    return tuple(sorted((ways[0] for ways in _spellings(labels)), key=caseless))


def merged_spellings(labels: Iterable[str]) -> list[str]:
    """Return the spellings of each class that has several, as text for a message."""
    return sorted(
        " and ".join(f'"{way}"' for way in ways) for ways in _spellings(labels) if len(ways) > 1
    )


def _spellings(labels: Iterable[str]) -> Iterable[list[str]]:
    """Return the spellings of each class, the commonest first, and else in sorted order."""
    counts = Counter(unicodedata.normalize("NFC", label) for label in labels)
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[name_key(label)].append(label)
    return spellings.values()


def apply_class_map(listing: Listing, class_map: ClassMap) -> Listing:
    """Rename classes, and drop those that map to None."""
    labels = listing.table.label
    present = {name_key(label): label for label in labels.unique()}
    for name in class_map:
        if name_key(name) not in present:
            raise InputError(
                f'class_map names "{name}", which is no class here. '
                f"{suggest(name, sorted(present.values()))}"
            )
    targets = {name_key(name): target for name, target in class_map.items()}
    renamed = labels.map({label: targets.get(name_key(label), label) for label in labels.unique()})
    if renamed.isna().all():
        raise InputError("class_map drops every image. Keep a class, or remove the source.")
    return listing.relabelled(renamed)[renamed.notna()]


def require_labels(listing: Listing) -> None:
    loose = list(listing.table.image[listing.table.label == ""])
    if loose:
        raise InputError(
            f"there is no class for {plural(len(loose), 'image')}: {first_few(loose, 3)}. "
            "Put each in a folder named for its class, or leave it out with exclude. For a table, "
            "name the column that has the classes, as in columns: {label: species}."
        )


def match_classes(listing: Listing, classes: Sequence[str]) -> Listing:
    """Return the listing with each label spelt as in `classes`."""
    require_labels(listing)
    index, labels = NameIndex(classes), listing.table.label
    matches = {label: index.match(label) for label in labels.unique()}
    if unmatched := sorted(label for label, match in matches.items() if len(match.found) != 1):
        known = {name_key(name): name for name in classes}
        guesses = {
            name: next((known[near] for near in get_close_matches(name_key(name), known, 1)), None)
            for name in unmatched[:_GUESSES]
        }
        quoted = [f'"{name}"' for name in unmatched]
        raise InputError(
            f"no training class matches {first_few(quoted)}. "
            f"The training classes are {first_few(classes, 20)}.\n"
            f"Add class_map: {json.dumps(guesses, ensure_ascii=False)}, "
            f"{'and likewise for the others, ' * (len(unmatched) > _GUESSES)}"
            "with a training class for each, or null to drop it."
        )
    respelt = {x: match for x, match in matches.items() if name_key(x) != name_key(match.found[0])}
    listing = replace(listing, notes=listing.notes + describe_matches(respelt, "label"))
    return listing.relabelled(labels.map({x: match.found[0] for x, match in matches.items()}))
