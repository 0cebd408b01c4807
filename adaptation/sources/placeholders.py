"""Labels such as "Skip", which say that an image was not labelled and are no class."""

import json
import re
from collections.abc import Collection

from adaptation.errors import first_few, plural
from adaptation.names import name_key
from adaptation.sources.listing import Listing

_UNLABELLED = {
    *("skip", "skipped", "unlabelled", "unlabeled", "notlabelled", "notlabeled", "nolabel"),
    *("unannotated", "notannotated", "unassigned", "unsorted", "tolabel", "todo", "tbd"),
}
# Marks for a missing value in a table. A folder with such a name was made on purpose.
_MISSING = {"na", "nan", "null", "undefined", "unknown", "unsure", "unclassified"}
_SIGNS = re.compile(r"[-\u2013\u2014?.]+")


def placeholders(labels: Collection[str], in_table: bool) -> set[str]:
    """Return those of the distinct `labels` that stand for "not labelled".

    A short one is a class among others of its kind: "-" beside "+", "NA" beside "EU" and "SA", and
    "-1" unless the other labels count up past 1.
    """
    keys = {label: name_key(label) for label in labels}
    found = {label for label, key in keys.items() if _alphanumeric(key) in _UNLABELLED}
    if not in_table:
        return found
    marks = {
        k for k in keys.values() if not k or _SIGNS.fullmatch(k) or _alphanumeric(k) in _MISSING
    }
    others = set(keys.values()) - marks
    if any(not _alphanumeric(key) for key in others):
        marks = {key for key in marks if not _SIGNS.fullmatch(key)}
    if sum(len(key) == 2 and key.isalpha() for key in others) > 1:
        marks.discard("na")
    if "2" in others and "-2" not in others:
        marks.add("-1")
    return found | {label for label, key in keys.items() if key in marks}


def may_be_placeholder(label: str) -> bool:
    """Return whether a label is used both for a class and for "not labelled", as "None" is."""
    return _alphanumeric(name_key(label)) in {"none", *_MISSING}


def _alphanumeric(key: str) -> str:
    return re.sub(r"[\W_]+", "", key)


def without_placeholders(listing: Listing, classes: Collection[str]) -> Listing:
    """Return the listing less its images that are not labelled. `classes` are always kept."""
    labels, kept = listing.table.label, set(map(name_key, classes))
    everything = {*labels.unique(), *classes}
    found = {x for x in placeholders(everything, listing.from_table) if name_key(x) not in kept}
    if len(everything - found) < 2:  # As "known" and "unknown".
        found &= {""}
    if (unlabelled := labels.isin(found)).all():
        return listing
    counts = labels[unlabelled & (labels != "")].value_counts()
    note = f"left out {plural(unlabelled.sum(), 'image')} as not labelled."
    if len(counts):
        kinds = first_few([f'"{name}" ({count:,})' for name, count in counts.items()], 10)
        keep = json.dumps({counts.index[0]: counts.index[0]}, ensure_ascii=False)
        note += (
            f" That includes those labelled {kinds}. To keep one as a class, add class_map: {keep}."
        )
    return listing.without(unlabelled, note)
