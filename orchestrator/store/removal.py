"""Deleting steps' files from a store, in an order that is safe to kill at any point."""

from collections import Counter
from collections.abc import Iterator, Mapping

from orchestrator.store.records import Record
from orchestrator.store.store import WRITTEN, Store


class Removal:
    """A list of deletions, which `execute` carries out. It includes all abandoned attempts.

    `stored` has the keys of all the steps that have a record or a checkpoint.
    """

    def __init__(self, store: Store, records: Mapping[str, Record]) -> None:
        self._store, self._records = store, records
        self._emptied: list[Record] = []
        self._forgotten: set[str] = set()
        unread = set(store.unreadable_keys(records))  # A run sets their files aside.
        self._files = [
            (match["key"], f"{folder}/{name}", info.size)
            for folder, pattern in WRITTEN.items()
            for name, info in store.location.files(folder).items()
            if (match := pattern.fullmatch(name)) and match["key"] not in unread
        ]
        paused = {key for key, name, _ in self._files if name.startswith("store/checkpoints")}
        self.stored = records.keys() | paused

    def remove_files(self, key: str) -> None:
        """Delete a step's files but keep its record, so it counts as done until they are needed."""
        if key in self._records and self._records[key].files and not self._records[key].removed:
            self._emptied.append(self._records[key])

    def forget(self, key: str) -> None:
        """Delete a step's record with its files and its checkpoint."""
        self._forgotten.add(key)

    def sizes(self) -> Counter[str]:
        """Return the bytes that would be freed, by step key."""
        sizes = Counter[str]()
        for key, _, size in self._files_to_delete():
            sizes[key] += size
        return sizes

    def execute(self) -> None:
        """Delete the files.

        A record that stays is marked first, and one that goes is deleted last.
        """
        location = self._store.location
        for record in self._emptied:
            self._store.put(record.model_copy(update={"removed": True}))
        for _, name, _ in self._files_to_delete():
            location.remove(name)
            location.prune(name)
        for key in self._forgotten & self._records.keys():
            self._store.invalidate(key)

    def _files_to_delete(self) -> Iterator[tuple[str, str, int]]:
        going = self._forgotten | {record.key for record in self._emptied}
        standing = {
            f"store/steps/{record.folder}"
            for key, record in self._records.items()
            if not record.removed and key not in going
        }
        for key, name, size in self._files:
            if name.startswith("store/checkpoints"):
                if key in self._forgotten:
                    yield key, name, size
            elif name.rpartition("/")[0] not in standing:
                yield key, name, size
