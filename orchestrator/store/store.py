"""The store: the only record of what is done.

store/format.json                  the format's version
store/plan.json                    the sweep last run here, and the keys of its inputs
store/steps/<key>.<attempt>/...    the files of one attempt at a step
store/records/<key>.json           written last; names that folder and its checksums
store/checkpoints/<key>            the state of a step that is still training
store/set-aside/<time>/...         records that could not be understood, and files that were changed
earlier/<n>/...                    the plan and tables of replaced results, which share this store
"""

import hashlib
import io
import json
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pandas as pd
from pydantic import ValidationError

from adaptation.errors import InputError, first_few
from orchestrator.store.location import Location
from orchestrator.store.records import Record

FORMAT = 3
FORMAT_FILE = "store/format.json"
_KEY = r"(?P<key>[a-z]+-[0-9a-f]{20})"
_DRAFT = r"(\.[0-9a-f]{32}\.draft)?"
# The names of the files that a store writes. Any other file is the user's, and stays.
WRITTEN = {
    "store/steps": re.compile(rf"{_KEY}\.[0-9a-f]{{8}}/[a-z]+\.(npy|parquet|safetensors){_DRAFT}"),
    "store/checkpoints": re.compile(rf"{_KEY}(\.seconds)?{_DRAFT}"),
}
_EARLIER = re.compile(r"/earlier/\d+/?(?=\?|$)")
Warn = Callable[[str], None]


class Damaged(Exception):
    """Raised if the record or the files of the step `key` are missing, or fail their checksums."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key


def store_format(location: Location) -> int:
    """Return the format of the store there, or the current one if there is no store yet.

    Raises InputError for a format that is newer than this version reads.
    """
    if not location.exists(FORMAT_FILE):
        return FORMAT
    try:
        version = int(json.loads(location.read(FORMAT_FILE))["format"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f'{location.show(FORMAT_FILE)} is damaged. It should hold {{"format": {FORMAT}}}, with '
            "the format that sweep.json states."
        ) from None
    if version > FORMAT:
        raise InputError(
            f"{location} has store format {version}, and this adaptsweep reads up to format "
            f"{FORMAT}. Upgrade adaptsweep."
        )
    return version


def owner(location: Location) -> Location:
    """Return the output that has the store: OUT for OUT/earlier/N, and else the location itself."""
    address, is_earlier = _EARLIER.subn("", location.address)
    return above if is_earlier and (above := Location(address)).exists(FORMAT_FILE) else location


def require_own_store(location: Location) -> None:
    if (above := owner(location)).address != location.address:
        raise InputError(
            f"{location} holds earlier results, which only change by deleting it. Give {above}."
        )


def set_aside_folder() -> str:
    """Return the name of a new folder for files that must make way, but may not be deleted."""
    return f"store/set-aside/{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


def write_format(location: Location) -> None:
    """Mark the store at `location` as having the current format."""
    location.write(FORMAT_FILE, json.dumps({"format": FORMAT}).encode())


class Store:
    """The records and files of finished steps. `warn` is told of any record that is set aside."""

    def __init__(self, location: Location, warn: Warn = warnings.warn) -> None:
        self.location, self.warn = location, warn

    @classmethod
    def open(cls, location: Location, warn: Warn = warnings.warn) -> "Store":
        """Open an existing store. Raises InputError if there is none, or its format is too new."""
        if not location.exists(FORMAT_FILE):
            raise InputError(f"{location} holds no sweep. Give the output folder of a run.")
        store_format(location)
        return cls(owner(location), warn)

    @classmethod
    def create(
        cls, location: Location, names: Iterable[str], warn: Warn = warnings.warn
    ) -> "Store":
        """Open the store, or start one if that overwrites none of the files in `names`."""
        require_own_store(location)
        if not location.exists(FORMAT_FILE):
            if taken := next(filter(location.exists, ["store/steps", *names]), None):
                raise InputError(
                    f"{location} holds a {taken} that no sweep wrote. Choose another output."
                )
            write_format(location)
            # An S3 server that keeps objects as files may turn an emptied folder into a file.
            for folder in ("steps", "records", "checkpoints"):
                location.write(f"store/{folder}/.keep", b"")
        return cls.open(location, warn)

    def record(self, key: str) -> Record | None:
        """Return a step's record, or None if it has none or its record cannot be parsed."""
        try:
            record = Record.model_validate_json(self.location.read(f"store/records/{key}.json"))
        except (FileNotFoundError, ValidationError):
            return None
        names_its_files = record.status == "failed" or record.folder.startswith(f"{key}.")
        return record if record.key == key and names_its_files else None

    def records(self) -> dict[str, Record]:
        with ThreadPoolExecutor(1 if self.location.folder else 16) as pool:
            return {record.key: record for record in pool.map(self.record, self._keys()) if record}

    def unreadable_keys(self, records: Collection[str]) -> list[str]:
        """Return the keys of the record files that cannot be parsed.

        `records` are known to be good.
        """
        return [key for key in self._keys() if key not in records and not self.record(key)]

    def _keys(self) -> list[str]:
        names = self.location.files("store/records")
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def put(self, record: Record) -> None:
        self.location.write(f"store/records/{record.key}.json", record.model_dump_json().encode())

    def invalidate(self, key: str) -> None:
        """Remove a step's record, so that it runs again. An unreadable one is set aside instead."""
        if self.record(key):
            self.location.remove(f"store/records/{key}.json")
        elif self.location.exists(f"store/records/{key}.json"):
            self._set_aside([key])

    def _set_aside(self, keys: list[str]) -> None:
        """Move steps to store/set-aside.

        The files go first, as without a record they would be deleted.
        """
        folder_aside = set_aside_folder()
        for name in self.location.files("store/steps"):
            if name.partition(".")[0] in keys:
                self.location.move(f"store/steps/{name}", f"{folder_aside}/steps/{name}")
        for key in keys:
            self.location.move(f"store/records/{key}.json", f"{folder_aside}/records/{key}.json")
        self.warn(
            f"the record of {first_few(keys)} cannot be understood. It was set aside with its "
            f"step's files in {self.location.show(folder_aside)}, and the step is done again if it "
            "is needed."
        )

    def recover(self, thorough: bool = False) -> dict[str, Record]:
        """Return the valid records, after deleting failed and damaged steps and abandoned attempts.

        Every read is verified anyway, so unless `thorough`, only files that are newer than their
        record are hashed here.
        """
        records = self.records()
        if unread := self.unreadable_keys(records):
            self._set_aside(unread)
        files, stamps = self.location.files("store/steps"), self.location.files("store/records")

        def is_valid(record: Record) -> bool:
            if record.removed:
                return True
            written = stamps[f"{record.key}.json"].mtime_ns
            for name, expected in record.files.items():
                found = files.get(f"{record.folder}/{name}")
                if found is None or found.size != expected.size:
                    return False
                if (thorough or found.mtime_ns > written) and not self._intact(record, name):
                    return False
            return record.status != "failed"

        for key in [key for key, record in records.items() if not is_valid(record)]:
            self.invalidate(records.pop(key).key)
        kept = {record.folder for record in records.values()}
        for name in filter(WRITTEN["store/steps"].fullmatch, files):
            if name.partition("/")[0] not in kept:
                self.location.remove(f"store/steps/{name}")
                self.location.prune(f"store/steps/{name}")
        return records

    def chunks(self, record: Record, name: str) -> Iterator[bytes]:
        """Yield a step's file in pieces. Raises Damaged at the end if its checksum is wrong."""
        digest = hashlib.sha256()
        try:
            for chunk in self.location.chunks(f"store/steps/{record.folder}/{name}"):
                digest.update(chunk)
                yield chunk
        except FileNotFoundError:
            raise Damaged(record.key) from None
        if digest.hexdigest() != record.files[name].sha256:
            raise Damaged(record.key)

    def read(self, record: Record, name: str) -> bytes:
        return b"".join(self.chunks(record, name))

    def table(self, record: Record, name: str) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.read(record, f"{name}.parquet")))

    def _intact(self, record: Record, name: str) -> bool:
        try:
            return sum(map(len, self.chunks(record, name))) == record.files[name].size
        except Damaged:
            return False
