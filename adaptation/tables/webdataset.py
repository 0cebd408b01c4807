"""A table from a WebDataset shard: a tar archive in which a sample's files share a name."""

import re
import tarfile
from collections import defaultdict
from pathlib import Path

import pandas as pd

from adaptation.errors import InputError
from adaptation.images.archives import member_path
from adaptation.images.formats import named_as_image
from adaptation.names import named_as_mask
from adaptation.tables.json_tables import load_json
from adaptation.tables.rows import Fields, table_of_rows

MEMBER = "__member__"  # The column with the name that an image has within its archive.
MAX_LABEL_BYTES = 1_000_000
_KEY_AND_SUFFIX = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.S)
_LABELS = ("cls", "class", "label", "cls.txt", "label.txt")


def read_webdataset(path: Path) -> pd.DataFrame:
    """Return a row for each sample, with its image, its label and the fields of its JSON.

    The images are not read, and their paths are those of `adaptation.images.archives`.
    """
    samples: dict[str, Fields] = defaultdict(dict)
    with path.open("rb") as stream, tarfile.TarFile(fileobj=stream, errors="replace") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            named = _KEY_AND_SUFFIX.fullmatch(member.name)
            if named and not member.isdir():
                _add(samples[named[1]], named[2].lower(), member, archive, path.name)
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile just stops there.
            raise InputError("it is cut short or damaged. Copy it again.")
    table = table_of_rows(filter(None, samples.values()))
    if MEMBER not in table or set(table) == {"path", MEMBER}:
        raise InputError(
            "it is an archive, but no WebDataset shard. Unpack it, and give the folder."
        )
    return table


def _add(
    sample: Fields, suffix: str, member: tarfile.TarInfo, archive: tarfile.TarFile, name: str
) -> None:
    """Add to a sample what one of its files gives."""
    is_image = named_as_image(member.name) and not named_as_mask(suffix)
    if not (is_image or suffix in (*_LABELS, "txt", "json")):
        return
    if not member.isfile() or member.issparse():
        raise InputError(f"{member.name} is no regular file. Pack it without links.")
    if is_image:
        if MEMBER in sample:
            raise InputError(
                f"{sample[MEMBER]} and {member.name} are two images of one sample. Keep one, or "
                "unpack it and give the folder."
            )
        sample.update({"path": member_path(name, member), MEMBER: member.name})
        return
    if member.size > MAX_LABEL_BYTES:
        raise InputError(f"{member.name} is over the limit of {MAX_LABEL_BYTES:,} bytes.")
    text = archive.extractfile(member).read().decode("utf-8-sig")  # type: ignore[union-attr]
    if suffix != "json":
        sample["label" if suffix in _LABELS else suffix] = text
    elif isinstance(fields := load_json(text, member.name), dict):
        sample.update({key: value for key, value in fields.items() if key not in sample})
