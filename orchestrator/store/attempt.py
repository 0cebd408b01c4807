"""A step under way: the files of its attempt, and the checkpoint that a later one resumes from."""

import hashlib
import io
import math
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from adaptation.keys import Step
from orchestrator.store.records import File, Record
from orchestrator.store.store import Store


class _Draft:
    """The files of a record to be, in a folder of their own. Without the record, none is left."""

    def __init__(self, store: Store, key: str) -> None:
        self.store = store
        self._folder = f"{key}.{uuid.uuid4().hex[:8]}"
        self._files: dict[str, File] = {}
        self._committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._committed:
            self.store.location.remove_folder(f"store/steps/{self._folder}")

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        digest, size = hashlib.sha256(), 0
        with self.store.location.writing(f"store/steps/{self._folder}/{name}") as stream:
            for chunk in chunks:
                digest.update(chunk)
                size += stream.write(chunk)
        self._files[name] = File(size, digest.hexdigest())

    def write_array(self, name: str, count: int, parts: Iterable[np.ndarray]) -> None:
        """A .npy file of `count` rows, from parts that need never be in memory together."""
        parts = iter(parts)
        first, header = next(parts), io.BytesIO()
        shape = (count, *first.shape[1:])
        layout = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, layout)
        rows = (part.tobytes() for part in chain([first], parts))
        self.write(f"{name}.npy", chain([header.getvalue()], rows))

    def write_images(
        self, pixels: Iterable[np.ndarray], labels: np.ndarray, units: Sequence[int] | np.ndarray
    ) -> None:
        self.write_array("images", len(labels), pixels)
        self.write_array("labels", len(labels), [np.asarray(labels, np.int64)])
        self.write_array("units", len(labels), [np.asarray(units, np.uint64)])

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(f"{name}.parquet", [table.to_parquet(index=False)])

    def _put(self, record: Record) -> Record:
        self.store.put(record)
        self._committed = True
        return record


class Attempt(_Draft):
    """One try at a step."""

    def __init__(self, store: Store, step: Step) -> None:
        super().__init__(store, step.key)
        self.step, self._started = step, time.monotonic()

    def commit(self, earlier_seconds: float = 0, **outcome: Any) -> Record:
        """`earlier_seconds` went into the checkpoint that this attempt resumed from."""
        record = Record(
            key=self.step.key,
            step=self.step.description,
            folder=self._folder,
            files=self._files,
            seconds=earlier_seconds + time.monotonic() - self._started,
            **outcome,
        )
        return self._put(record)


class Amendment(_Draft):
    """A change to a finished step. The old record stands whole until the new one replaces it."""

    def __init__(self, store: Store, record: Record) -> None:
        super().__init__(store, record.key)
        self._old = record

    def commit(self, result: dict[str, Any]) -> Record:
        """Files that were not written anew are carried over."""
        for name in self._old.files.keys() - self._files.keys():
            self.write(name, self.store.chunks(self._old, name))
        changes = {"folder": self._folder, "files": self._files, "result": result}
        record = self._put(self._old.model_copy(update=changes))
        self.store.location.remove_folder(f"store/steps/{self._old.folder}")
        return record


class Paused(Exception):
    """A step is out of time, and a later attempt will go on from its checkpoint."""


class Checkpoint:
    """A training step's state, saved under its key at most every `seconds`.

    Once it is loaded, `earlier_seconds` is the time that earlier attempts took to reach it.
    If another epoch would end after the Unix time `pause_at`, it is due, and saving raises Paused.
    """

    def __init__(self, store: Store, key: str, seconds: float, pause_at: float = math.inf) -> None:
        self._location, self._key, self._name = store.location, key, f"store/checkpoints/{key}"
        self._seconds, self.earlier_seconds = seconds, 0.0
        self._started = self._saved = self._asked = time.monotonic()
        self._pause_at, self._pausing = pause_at, False

    def load(self) -> bytes | None:
        try:
            content = self._location.read(self._name)
        except FileNotFoundError:
            return None
        digest, state = content[:32], content[32:]
        if hashlib.sha256(state).digest() != digest:
            return None
        with suppress(FileNotFoundError, ValueError):  # The state is worth having without it.
            self.earlier_seconds = float(self._location.read(f"{self._name}.seconds"))
        return state

    def due(self) -> bool:
        """To be asked once after each epoch."""
        now = time.monotonic()
        self._pausing, self._asked = time.time() + now - self._asked > self._pause_at, now
        return self._pausing or now - self._saved >= self._seconds

    def save(self, state: bytes) -> None:
        self._location.write(self._name, hashlib.sha256(state).digest() + state)
        self._saved = time.monotonic()
        spent = self.earlier_seconds + self._saved - self._started
        self._location.write(f"{self._name}.seconds", str(spent).encode())
        if self._pausing:
            raise Paused

    def remove(self) -> None:
        """Also the drafts of workers that were killed while they saved."""
        for name in self._location.files("store/checkpoints"):
            if name.startswith(self._key):
                self._location.remove(f"store/checkpoints/{name}")
