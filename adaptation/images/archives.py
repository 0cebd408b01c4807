"""Opening images that are files, or members of a tar archive.

A member is read in place. Its path is the archive's and its offset there, as in train.tar#1536, so
that no file is ever named after a member.
"""

import io
import os
import re
import tarfile
from pathlib import Path
from typing import BinaryIO

_MEMBER = re.compile(r"(.*\.tar)#(\d{1,18})", re.I | re.S)


def member_path(archive: str, member: tarfile.TarInfo) -> str:
    return f"{archive}#{member.offset}"


def file_of(image: str | Path) -> str:
    """Return the file that holds an image: its archive, or else itself."""
    return member[1] if (member := _MEMBER.fullmatch(str(image))) else str(image)


def image_exists(image: str | Path) -> bool:
    return os.path.isfile(file_of(image))  # noqa: PTH113  (It never raises, even for a long name.)


def open_image(image: Path) -> BinaryIO:
    """Return a stream of the image's bytes. A damaged archive raises tarfile.TarError."""
    if not (member := _MEMBER.fullmatch(str(image))):
        return image.open("rb")
    with Path(member[1]).open("rb") as stream:
        stream.seek(int(member[2]))
        with tarfile.TarFile(fileobj=stream) as archive:
            found = archive.next()
            content = archive.extractfile(found) if found and found.isfile() else None
            return io.BytesIO(content.read() if content else b"")
