"""Telling images from other files, by name and by their first bytes."""

import os
from pathlib import Path
from typing import BinaryIO

from PIL import Image

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".j2k", ".heic", ".heif", ".dcm", ".dicom"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".xlsx", ".parquet")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
# Pictures that nothing here decodes. Skipping one loses data, where skipping a sidecar does not.
UNREAD_SUFFIXES = (
    *(".cr3", ".raf", ".orf", ".rw2", ".psd", ".exr", ".jxl", ".svg", ".tga"),
    *(".nii", ".nii.gz", ".fits", ".czi", ".nd2", ".npy", ".mp4", ".mov", ".avi"),
)
# They need no look inside. The last three would pass for images: they are previews and masks.
_SIDECAR_SUFFIXES = (
    *TABLE_SUFFIXES,
    *(".md", ".json", ".xml", ".xmp", ".yaml", ".yml", ".html", ".thm", ".ovr", ".msk"),
)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Unreadable(Exception):
    """Why a file is no usable image, and the way out, in words that hold for every such file."""


def named_as_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def special_format(stream: BinaryIO) -> str | None:
    """DICOM, HEIC or TIFF, if it is one of those. Each needs more than Pillow does by itself."""
    start = stream.read(132)
    stream.seek(0)
    if start[128:] == b"DICM":
        return "DICOM"
    brands = start[8 : int.from_bytes(start[:4])] if start[4:8] == b"ftyp" else b""
    if any(brand in brands for brand in _HEIF_BRANDS):
        return "HEIC"
    return "TIFF" if start.startswith(_TIFF_STARTS) else None


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether its name says that it is one, however broken, or else its first bytes do."""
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
    extra = format_name.lower()
    return Unreadable(
        f'{format_name} needs the extra "{extra}". Run: pip install "adaptsweep[{extra}]"'
    )
