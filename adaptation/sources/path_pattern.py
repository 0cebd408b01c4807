"""Reading labels, groups, subgroups and splits from the names of folders and files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import translate

import pandas as pd

from adaptation.errors import InputError, first_few, plural, suggest
from adaptation.names import split_named
from adaptation.sources.declared_splits import in_split
from adaptation.sources.listing import Listing

FIELDS = ("label", "group", "subgroup", "split")
MAX_WILDCARDS = 12
_TOKEN = re.compile(r"\{[^{}]*\}|\*\*/?|\[!?.[^]]*\]|.", re.S)
_WILDCARDS = {"**/": "(?:.*?/)??", "**": ".*?", "*": "[^/]*?"}
_FIELD = r"([^/]+)(?!(?<=\d)\d)"  # It takes as much as it can, but never half of a number.


class PathPattern:
    """A glob pattern with fields, such as `*/{label}/{group}_frame*.jpg`.

    It matches a whole path if it can, and else its last parts, unless it starts with a slash. Case
    is ignored. A field that is given twice joins its parts with a slash.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: list[str] = []
        plain = unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./")
        tokens = _TOKEN.findall(plain.lstrip("/"))
        if sum(token[0] in "{*" for token in tokens) > MAX_WILDCARDS:
            raise InputError(f"it is over the limit of {MAX_WILDCARDS} fields and stars.")
        if "}{" in plain:
            raise InputError("two fields touch. Put the text that separates them in between.")
        start = "" if plain.startswith("/") else _WILDCARDS["**/"]
        self._regex = re.compile(start + "".join(map(self._translated, tokens)), re.I | re.S)
        if not self.fields:
            raise InputError(f'"{text}" has no field. Give one, as in "{{label}}_*.jpg".')

    def _translated(self, token: str) -> str:
        if token in ("{", "}"):
            raise InputError(f'a "{token}" has no partner. If names have one, write [{token}].')
        if token.startswith("{"):
            if token[1:-1] not in FIELDS:
                raise InputError(f'no field "{token}". {suggest(token[1:-1], FIELDS)}')
            self.fields.append(token[1:-1])
            return _FIELD
        if token == "?" or token.startswith("["):
            return "(?!/)" + translate(token)[: -len(r"\Z")]
        return _WILDCARDS.get(token) or re.escape(token)

    def match(self, path: str) -> dict[str, str] | None:
        """Return the text of each field in a relative path, or None if it does not match."""
        if not (match := self._regex.fullmatch(unicodedata.normalize("NFC", path))):
            return None
        parts = defaultdict(list)
        for field, text in zip(self.fields, match.groups(), strict=True):
            parts[field].append(text.strip())
        return {field: "/".join(texts) for field, texts in parts.items()}

    def table(self, paths: Iterable[str]) -> pd.DataFrame:
        """Return a row of fields for each path. Those of one that does not match are missing."""
        rows = [self.match(path) or {} for path in paths]
        return pd.DataFrame(rows, columns=list(dict.fromkeys(self.fields)))


def with_fields(listing: Listing, names: list[str], text: str, split: str | None) -> Listing:
    """Return the listing with the fields that the pattern `text` finds in its images' `names`.

    If the pattern has a split, `split` chooses the images with that one.
    """
    fields = PathPattern(text).table(names).set_axis(listing.table.index)
    matched = fields.notna().all(axis=1)
    if not matched.any():
        raise InputError(f'the pattern "{text}" matches no image, such as {names[0]}. Correct it.')
    table, warnings = listing.table.assign(**fields.fillna("").astype(str)), listing.warnings
    if others := [name for name, found in zip(names, matched, strict=True) if not found]:
        count = plural(len(others), "image")
        warnings += (f"left out {count} that the pattern does not match: {first_few(others, 3)}.",)
    listing = replace(listing, table=table[matched], warnings=warnings)
    return _by_split(listing, split) if "split" in fields else listing


def _by_split(listing: Listing, wanted: str | None) -> Listing:
    """Return the images of the `wanted` split, or else all, with the split that each declares."""
    values = listing.table.split
    if wanted:
        return replace(listing, table=listing.table[in_split(values, wanted)].assign(split=""))
    meant = {value: split_named(value) for value in sorted(values.unique())}
    if None in meant.values():
        raise InputError(f"its splits are {first_few(list(meant))}. Choose one with the key split.")
    return replace(listing, table=listing.table.assign(split=values.map(meant)))
