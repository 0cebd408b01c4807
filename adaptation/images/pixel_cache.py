"""Keeping the resized pixels of large images between checking them and storing them."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import IO

import numpy as np
from PIL import Image

from adaptation.cache import cache_folder
from adaptation.images.pixels import fitted
from adaptation.settings import Fit


class PixelCache:
    """Holds images resized to the `sides` that a sweep will store, so that a file is decoded once.

    `fit_for` guesses the sweep's fit from one image's width and height. The pixels are kept in
    an anonymous temporary file, which vanishes however the process ends.
    """

    def __init__(self, sides: Iterable[int], fit_for: Callable[[int, int], Fit]) -> None:
        self._sides, self._fit_for = sorted(set(sides)), fit_for
        self._offsets: dict[tuple[str, int, Fit], int] = {}
        self._lock = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def sides_for(self, file_bytes: int) -> list[int]:
        """Return the sides worth caching for a file of this size.

        A small file has none, since it is quick to decode again and would take more room here.
        """
        return self._sides if file_bytes >= 2 * sum(3 * side**2 for side in self._sides) else []

    def put(self, digest: str, image: Image.Image, side: int) -> None:
        fit = self._fit_for(*image.size)
        pixels = fitted(image, side, fit)
        with self._lock:
            self._offsets[digest, side, fit] = self._file.seek(0, 2)
            self._file.write(pixels.tobytes())

    def get(self, digest: str, side: int, fit: Fit) -> np.ndarray | None:
        with self._lock:
            if (digest, side, fit) not in self._offsets:
                return None
            self._file.seek(self._offsets[digest, side, fit])
            return np.frombuffer(self._file.read(3 * side**2), np.uint8).reshape(side, side, 3)

    def clear(self) -> None:
        with self._lock:
            if self._offsets:
                self._offsets.clear()
                self._file.truncate(0)
