"""A running step: the files that it writes, and the checkpoint that a retry resumes from."""

import hashlib
import io
import math
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from adaptation.keys import Step
from orchestrator.store.records import File, Record
from orchestrator.store.store import Store

# Is given the history of a step that is training, and the number of epochs that it will have.
EpochListener = Callable[[list[dict[str, float]], int], None]


class Attempt:
    """One try at a step. Its files go in a folder of its own, which stays only if it commits."""

    def __init__(self, store: Store, step: Step) -> None:
        self.store, self.step, self._started = store, step, time.monotonic()
        self._folder = f"{step.key}.{uuid.uuid4().hex[:8]}"
        self._files: dict[str, File] = {}
        self._committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._committed:
            self.store.location.remove_folder(f"store/steps/{self._folder}")

    def write(self, name: str, chunks: Iterable[bytes]) -> File:
        digest, size = hashlib.sha256(), 0

        def counted() -> Iterable[bytes]:
            nonlocal size
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        self.store.location.write(f"store/steps/{self._folder}/{name}", counted())
        self._files[name] = File(size, digest.hexdigest())
        return self._files[name]

    def write_array(self, name: str, count: int, parts: Iterable[np.ndarray]) -> None:
        """Write a .npy file of `count` rows, from parts that need not all be in memory at once."""
        parts = iter(parts)
        first, header = next(parts), io.BytesIO()
        shape = (count, *first.shape[1:])
        layout = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, layout)
        rows = (part.tobytes() for part in chain([first], parts))
        self.write(f"{name}.npy", chain([header.getvalue()], rows))

    def write_arrays(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self.write_array(name, len(array), [array])

    def write_images(
        self, pixels: Iterable[np.ndarray], labels: np.ndarray, units: Sequence[int] | np.ndarray
    ) -> None:
        self.write_array("images", len(labels), pixels)
        self.write_arrays(labels=np.asarray(labels, np.int64), units=np.asarray(units, np.uint64))

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(f"{name}.parquet", [table.to_parquet(index=False)])

    def commit(self, earlier_seconds: float = 0, **outcome: Any) -> Record:
        """Write the step's record, and return it.

        `earlier_seconds` is the time before its checkpoint.
        """
        record = Record(
            key=self.step.key,
            step=self.step.description,
            folder=self._folder,
            files=self._files,
            seconds=earlier_seconds + time.monotonic() - self._started,
            **outcome,
        )
        self.store.put(record)
        self._committed = True
        return record


class Paused(Exception):
    """Raised when the budget ends a step at a checkpoint, from which a later run resumes."""


class Checkpoint:
    """A training step's state, saved under its key at most every `seconds`.

    After `load`, `earlier_seconds` is the time that earlier attempts took to reach it. If another
    batch would end after the Unix time `pause_at`, the checkpoint is due, and saving it raises
    Paused.
    """

    def __init__(
        self,
        store: Store,
        key: str,
        seconds: float,
        pause_at: float = math.inf,
        listener: EpochListener | None = None,
    ) -> None:
        self._location, self._key, self._name = store.location, key, f"store/checkpoints/{key}"
        self._seconds, self.earlier_seconds = seconds, 0.0
        self._started = self._saved = self._asked = time.monotonic()
        self._pause_at, self._pausing = pause_at, False
        self._listener = listener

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

    def report(self, history: list[dict[str, float]], epochs: int) -> None:
        if self._listener:
            self._listener(history, epochs)

    def due(self) -> bool:
        """Return whether to save now.

        Call it once after each batch, as it also times the batches.
        """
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
        """Delete the checkpoint, and any partial files left by workers that were killed."""
        for name in self._location.files("store/checkpoints"):
            if name.startswith(self._key):
                self._location.remove(f"store/checkpoints/{name}")
