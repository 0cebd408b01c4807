"""The output folder or URI, as a tree of files."""

import math
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from adaptation.errors import InputError, redact
from orchestrator.store.outages import patiently, waiting_out_outages

_CHUNK = 2**22


class Location:
    """Files under a folder, or under any URI that `pyarrow.fs` opens. It prints without secrets."""

    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else os.path.realpath(Path(address).expanduser())
        try:
            if "://" in address:
                self._fs, root = fs.FileSystem.from_uri(address)
            else:
                self._fs, root = fs.LocalFileSystem(), Path(self.address).as_posix()
        except (pa.ArrowException, OSError) as error:
            raise InputError(redact(f"{address} cannot be opened: {error}")) from None
        self._root = root.rstrip("/")
        self.folder = Path(root) if isinstance(self._fs, fs.LocalFileSystem) else None

    def __str__(self) -> str:
        return redact(self.address)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Location, (self.address,)  # Each node finds its own credentials.

    def show(self, name: str) -> str:
        """Return a file's path or URI for people to read, without credentials."""
        return f"{str(self).partition('?')[0].rstrip('/')}/{name}"

    def child(self, name: str) -> "Location":
        """Return the location of a subfolder."""
        base, mark, query = (self.address, "", "") if self.folder else self.address.partition("?")
        return Location(f"{base.rstrip('/')}/{name}{mark}{query}")

    def holds(self, name: str) -> bool:
        """Return whether a name stays within the location, with any links followed."""
        if self.folder:
            return (self.folder / name).resolve().is_relative_to(self.folder.resolve())
        return not {"..", ""}.intersection(name.split("/"))

    @waiting_out_outages
    def exists(self, name: str) -> bool:
        return self._fs.get_file_info(self._path(name)).type != fs.FileType.NotFound

    @waiting_out_outages
    def size(self, name: str) -> int | None:
        return self._fs.get_file_info(self._path(name)).size

    @waiting_out_outages
    def age(self, name: str) -> float:
        """Return the seconds since a file was written, by the storage's own clock."""
        probe = f"{name}.{uuid.uuid4().hex}.clock"
        self.write(probe, b"now")
        try:
            now, then = self._fs.get_file_info([self._path(probe), self._path(name)])
        finally:
            self.remove(probe)
        return (now.mtime_ns - then.mtime_ns) / 1e9 if then.is_file else math.inf

    @waiting_out_outages
    def files(self, folder: str) -> dict[str, fs.FileInfo]:
        """Return every file below `folder`, by its path within it."""
        base = self._path(folder)
        found = self._fs.get_file_info(fs.FileSelector(base, allow_not_found=True, recursive=True))
        return {info.path.removeprefix(f"{base}/"): info for info in found if info.is_file}

    @waiting_out_outages
    def read(self, name: str) -> bytes:
        with self._fs.open_input_file(self._path(name)) as file:
            return file.read()

    def chunks(self, name: str) -> Iterator[bytes]:
        with patiently(self.address, lambda: self._fs.open_input_file(self._path(name))) as file:
            for offset in range(0, file.size(), _CHUNK):
                yield patiently(self.address, partial(file.read_at, _CHUNK, offset))

    def write(self, name: str, content: bytes | Iterable[bytes]) -> None:
        """Replace a file atomically. No part of it is seen until all of it is there."""
        chunks = [content] if isinstance(content, bytes) else content
        if self.folder:
            _write_to_disk(self.folder / name, chunks)
            return
        # Closing a stream commits it, however little it has. So the content is gathered first, and
        # sent in one piece by a thread, which Ctrl-C cannot reach.
        with tempfile.NamedTemporaryFile() as draft, ThreadPoolExecutor(1) as thread:
            draft.writelines(chunks)
            draft.flush()
            upload = partial(self._upload, draft.name, name)
            patiently(self.address, lambda: thread.submit(upload).result())

    def _upload(self, file: str, name: str) -> None:
        with pa.memory_map(file) as whole:
            content = whole.read_buffer()
            with self._fs.open_output_stream(self._path(name), compression=None) as stream:
                stream.write(content)

    def move(self, name: str, to: str) -> None:
        if self.folder:
            (self.folder / to).parent.mkdir(parents=True, exist_ok=True)
        self._delete(lambda path: self._fs.move(path, self._path(to)), name)
        self.prune(name)

    def prune(self, name: str) -> None:
        """Remove the folder of the file `name` if it is empty, as an object store would."""
        if self.folder:
            with suppress(OSError):
                (self.folder / name).parent.rmdir()

    def remove(self, name: str) -> None:
        self._delete(self._fs.delete_file, name)

    def remove_folder(self, name: str) -> None:
        self._delete(self._fs.delete_dir, name)

    @waiting_out_outages
    def _delete(self, delete: Callable[[str], None], name: str) -> None:
        try:
            delete(self._path(name))
        except OSError:
            # After deleting, pyarrow puts a marker for the parent, which some S3 servers refuse.
            if self.exists(name):
                raise

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"


def _write_to_disk(file: Path, chunks: Iterable[bytes]) -> None:
    """Write a draft and rename it, and wait until both would outlast a loss of power."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:
            stream.writelines(chunks)
        _fsync(draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    with suppress(OSError):  # Some file systems cannot do it for a folder.
        _fsync(file.parent)
        _fsync(file.parent.parent)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
