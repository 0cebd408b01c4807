"""Telling images from other files, by name and by their first bytes."""

import os
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from adaptation.errors import missing_extra

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".j2k", ".heic", ".heif", ".dcm", ".dicom"),
)
TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".xlsx", ".parquet"),
    *(".json", ".jsonl", ".ndjson", ".xml", ".tar"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
# Image formats that are not decoded. Skipping one loses data, so the user gets a warning.
UNREAD_SUFFIXES = (
    *(".cr3", ".raf", ".orf", ".rw2", ".psd", ".exr", ".jxl", ".svg", ".tga"),
    *(".nii", ".nii.gz", ".fits", ".czi", ".nd2", ".npy", ".mp4", ".mov", ".avi"),
)
# Files that are skipped unopened. The last three are previews and masks, which open as images.
_SIDECAR_SUFFIXES = (
    *TABLE_SUFFIXES,
    *(".md", ".xmp", ".yaml", ".yml", ".html", ".thm", ".ovr", ".msk"),
)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Unreadable(Exception):
    """Raised for a file that is no usable image.

    The message gives the cause and the fix, but no path, so that files can be grouped by it.
    """


def named_as_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def special_format(stream: BinaryIO) -> str | None:
    """Return "DICOM", "HEIC" or "TIFF" if the file is one, as each needs more than Pillow."""
    start = stream.read(132)
    stream.seek(0)
    if start[128:] == b"DICM":
        return "DICOM"
    brands = start[8 : int.from_bytes(start[:4])] if start[4:8] == b"ftyp" else b""
    if any(brand in brands for brand in _HEIF_BRANDS):
        return "HEIC"
    return "TIFF" if start.startswith(_TIFF_STARTS) else None


def is_image(path: str | os.PathLike[str]) -> bool:
    """Return whether a file is an image, by its suffix if that is known and else by its content."""
    name = os.fspath(path).lower()
    if name.endswith(IMAGE_SUFFIXES + _SIDECAR_SUFFIXES):
        return named_as_image(name)
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as stream:
        try:
            return bool(special_format(stream) or Image.open(stream, formats=PILLOW_FORMATS))
        except Image.DecompressionBombError:
            return True
        except (OSError, ValueError, SyntaxError):
            return False


def needs_extra(format_name: str) -> Unreadable:
    """Return the error for a format whose optional package is not installed."""
    return Unreadable(missing_extra(format_name))
