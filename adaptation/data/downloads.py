"""The cache folder, and downloads into it that resume and are verified."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from tarfile import TarError
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen
from zipfile import BadZipFile

from rich.console import Console
from rich.markup import escape
from rich.progress import DownloadColumn, Progress

from adaptation.errors import InputError, redact


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "adaptsweep"
    return Path(os.environ.get("ADAPTSWEEP_CACHE") or default).expanduser().absolute()


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """A draft folder that becomes `folder` once it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as parent:
        draft = Path(parent) / folder.name
        draft.mkdir()
        yield draft
        if not folder.exists():  # Another process may have built the same meanwhile.
            draft.rename(folder)


@dataclass(frozen=True)
class Download:
    """A file at an address. `md5` may be the first digits only."""

    url: str
    md5: str = ""
    shared_name: bool = True  # False if other addresses may end in the same file name.

    @property
    def path(self) -> Path:
        name = Path(urlsplit(self.url).path).name
        if not self.shared_name:
            name = f"{hashlib.sha256(self.url.encode()).hexdigest()[:8]}-{name}"
        return cache_folder() / "downloads" / name

    def fetch(self) -> Path:
        """The verified file. The network is used only if the file is not in the cache."""
        if self.path.exists():
            if not self._matches(self.path):
                raise InputError(
                    f"{self.path} does not have the MD5 checksum {self.md5}. "
                    "Delete it to download it afresh."
                )
            return self.path
        partial, version = (Path(f"{self.path}.{suffix}") for suffix in ("part", "part.version"))
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._receive(partial, version)
            version.unlink()
            if not self._matches(partial):
                partial.unlink()
                raise OSError(f"the file does not have the MD5 checksum {self.md5}")
        except (OSError, HTTPException) as error:
            raise InputError(
                redact(f"could not download {self.url} ({error}).\n")
                + f"Run again to resume, or fetch it by hand and save it as {self.path}"
            ) from None
        return partial.rename(self.path)

    def unpacked(self) -> Path:
        """A folder with the archive's contents, or with the file itself if it is no archive."""
        if not self.folder.exists():
            from torchvision.datasets.utils import extract_archive

            file = self.fetch()
            try:
                with building(self.folder) as draft:
                    if file.suffix in (".gz", ".tar", ".zip"):
                        extract_archive(file, draft)
                    else:
                        shutil.copy(file, draft)
            except (BadZipFile, TarError, BadGzipFile, EOFError):
                raise self.rejected("archive") from None
        return self.folder

    def rejected(self, wanted: str) -> InputError:
        """The error for a file that proves not to be what was `wanted`. It leaves the cache."""
        self.path.replace(aside := Path(f"{self.path}.rejected"))
        return InputError(
            f"what {redact(self.url)} gave is no {wanted}: it may be a login or error page. It was "
            f"moved to {aside}. Check the address, and run again to download it afresh."
        )

    @property
    def folder(self) -> Path:
        return cache_folder() / "datasets" / self.path.name.split(".")[0]

    def _matches(self, file: Path) -> bool:
        with file.open("rb") as stream:
            return not self.md5 or hashlib.file_digest(stream, "md5").hexdigest().startswith(
                self.md5
            )

    def _request(self, headers: dict[str, str]) -> HTTPResponse:
        return urlopen(
            Request(self.url, headers={"User-Agent": "adaptsweep"} | headers), timeout=60
        )

    def _rest(self, done: int, version: str) -> HTTPResponse | None:
        """What follows `done` bytes, if the file is known to be the same or will be verified."""
        if not (done and (version or self.md5)):
            return None
        try:
            response = self._request({"Range": f"bytes={done}-"})
        except HTTPError as error:
            if error.code == 416:  # The file is no longer than what we have.
                return None
            raise
        if response.status == 206 and (not version or _version(response, done) == version):
            return response
        response.close()
        return None

    def _receive(self, partial: Path, version: Path) -> None:
        done = partial.stat().st_size if partial.exists() else 0
        response = self._rest(done, version.read_text() if version.exists() else "")
        if response is None:
            response, done = self._request({}), 0
            partial.unlink(missing_ok=True)
        version.write_text(_version(response, done))
        total = None if response.length is None else done + response.length
        console = Console(stderr=True, force_jupyter=False)
        console.print(f"Downloading {redact(self.url)}", markup=False, soft_wrap=True)
        progress = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console)
        with response, partial.open("ab") as file, progress:
            task = progress.add_task(escape(self.path.name), total=total, completed=done)
            while chunk := response.read(2**20):
                progress.advance(task, file.write(chunk))
            if total and file.tell() < total:
                raise OSError(f"the connection closed after {file.tell():,} of {total:,} bytes")


def _version(response: HTTPResponse, start: int) -> str:
    """What tells this file from another at its address. Empty if the server does not say."""
    mark = response.headers["ETag"] or response.headers["Last-Modified"]
    return f"{mark} {start + response.length}" if mark and response.length else ""
