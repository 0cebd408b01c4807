"""Replacing and deleting only those files beside the store that adaptsweep wrote itself.

A file that someone has changed no longer counts, so `.written/` has the checksum of each.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import PurePosixPath
from typing import IO

from adaptation.errors import first_few
from orchestrator.store.location import Location
from orchestrator.store.store import set_aside_folder

Content = bytes | IO[bytes]


class OwnFiles:
    """The files of one `kind`, such as "tables". Commands that may run at once use other kinds."""

    def __init__(self, location: Location, kind: str, warn: Callable[[str], None]) -> None:
        self._location, self._warn, self.ledger = location, warn, f".written/{kind}.json"

    def names(self) -> list[str]:
        return list(self._checksums())

    def intact(self, names: Iterable[str]) -> bool:
        """Return whether these files, and all others of this kind, are as last written."""
        known = self._checksums()
        wanted = {*names, *known}
        return all(name in known and self._found(name) == known[name][-1] for name in wanted)

    def replace(self, files: Mapping[str, Content]) -> None:
        """Write the files. One that someone else wrote or changed is first moved aside."""
        known, found = self._checksums(), {name: self._found(name) for name in files}
        new = {name: _checksum(_chunks(content)) for name, content in files.items()}
        foreign = [n for n in files if found[n] not in (None, _EMPTY, new[n], *known.get(n, ()))]
        if foreign:
            aside = set_aside_folder()
            for name in foreign:
                self._location.move(name, f"{aside}/{name}")
            self._warn(
                f"{first_few(foreign)} had been changed or damaged. What was there is kept in "
                f"{self._location.show(aside)}."
            )
        # Both versions are listed, as the command may be killed before it has written every file.
        self._save(known, {n: [found[n] if n not in foreign else None, new[n]] for n in files})
        for name, content in files.items():
            if found[name] != new[name]:
                self._location.write(name, _chunks(content))

    def add(self, name: str, content: bytes) -> str:
        """Write a file and return its name, which is numbered if a user's file is in the way."""
        known, path = self._checksums(), PurePosixPath(name)
        names = (name if n == 1 else str(path.with_stem(f"{path.stem}-{n}")) for n in count(1))
        harmless = None, _checksum([content])
        free = next(n for n in names if self._found(n) in (*harmless, *known.get(n, ())))
        self.replace({free: content})
        return free

    def adopt(self, names: Iterable[str]) -> None:
        """Allow these files to be replaced, whoever wrote them. Call it once they have a copy."""
        self._save(self._checksums(), {name: [self._found(name)] for name in names})

    def remove_others(self, kept: Iterable[str]) -> None:
        """Delete its unchanged files that are not among `kept`, and forget the changed ones."""
        known = self._checksums()
        if stale := known.keys() - set(kept):
            for name in stale:
                if self._found(name) in known.pop(name):
                    self._location.remove(name)
            self._location.write(self.ledger, json.dumps(known).encode())

    def _checksums(self) -> dict[str, list[str | None]]:
        """Return the checksums that each file may have, the latest last."""
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            listed = json.loads(self._location.read(self.ledger)).items()
            return {name: list(own) for name, own in listed if own and self._location.holds(name)}
        return {}

    def _save(self, known: Mapping[str, object], changes: Mapping[str, object]) -> None:
        self._location.write(self.ledger, json.dumps({**known, **changes}).encode())

    def _found(self, name: str) -> str | None:
        return _checksum(self._location.chunks(name)) if self._location.exists(name) else None


def _chunks(content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        content.seek(0)
        yield from iter(lambda: content.read(2**22), b"")


def _checksum(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


_EMPTY = _checksum([])
