"""Reading a table's file as text."""

from pathlib import Path

import charset_normalizer

from adaptation.errors import InputError

MAX_BYTES = 2_000_000_000  # Of text, or of a workbook once it is unzipped.


def require_within_limit(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes. Save it as Parquet.")


def read_text(path: Path, encoding: str | None = None) -> str:
    require_within_limit(path.stat().st_size)
    if encoding:
        return path.read_text(encoding).removeprefix("\ufeff")
    # A tiny sample makes it take the first encoding that decodes. Its heuristics can mistake UTF-8.
    match = charset_normalizer.from_path(
        path, steps=1, chunk_size=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if match is None:
        raise InputError(
            "it is not UTF-8, UTF-16 or cp1252. Save it as UTF-8, or give its encoding."
        )
    return str(match)
