"""Files that are downloaded into the cache once, and verified."""

import hashlib
import shutil
import sys
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path
from tarfile import TarError
from urllib.parse import urlsplit
from zipfile import BadZipFile

from adaptation.cache import atomic_folder, cache_folder
from adaptation.errors import InputError, redact
from adaptation.process import logger_silenced

# Without "identity", a server may label an archive as compressed in transit, and have it unzipped.
_HEADERS = {"User-Agent": "adaptsweep", "Accept-Encoding": "identity"}


@dataclass(frozen=True)
class Download:
    """A file at a URL. `md5` is its checksum, or the first digits of that, or empty if unknown."""

    url: str
    md5: str = ""
    unique_name: bool = True  # False if other URLs may end in the same file name.

    @property
    def path(self) -> Path:
        """Where the file is kept in the cache."""
        name = Path(urlsplit(self.url).path).name
        if not self.unique_name:
            name = f"{hashlib.sha256(self.url.encode()).hexdigest()[:8]}-{name}"
        return cache_folder() / "downloads" / name

    @property
    def folder(self) -> Path:
        """Where the file is unpacked in the cache."""
        return cache_folder() / "datasets" / self.path.name.split(".")[0]

    def fetch(self) -> Path:
        """Return the path of the verified file, which is downloaded only if it is not cached."""
        import pooch

        if not self.path.exists():
            print(f"Downloading {redact(self.url)}", file=sys.stderr)
            http = pooch.HTTPDownloader(sys.stderr.isatty(), 2**20, headers=_HEADERS, timeout=60)
            try:
                with logger_silenced(pooch.get_logger()):  # It would print any credentials.
                    pooch.retrieve(self.url, None, self.path.name, self.path.parent, None, http)
            except OSError as error:
                raise InputError(
                    redact(f"could not download {self.url} ({error}).\n")
                    + f"Run again, or fetch it by hand and save it as {self.path}"
                ) from None
        # pooch would check a whole checksum, but not the first digits of one.
        if self.md5 and not pooch.file_hash(self.path, "md5").startswith(self.md5):
            raise self.rejected(f"file with the MD5 checksum {self.md5}")
        return self.path

    def unpacked(self) -> Path:
        """Return a folder with the archive's contents, or with the file if it is no archive."""
        if not self.folder.exists():
            from torchvision.datasets.utils import extract_archive

            file = self.fetch()
            try:
                with atomic_folder(self.folder) as draft:
                    if file.suffix in (".gz", ".tar", ".zip"):
                        extract_archive(file, draft)
                    else:
                        shutil.copy(file, draft)
            except (BadZipFile, TarError, BadGzipFile, EOFError):
                raise self.rejected("archive") from None
        return self.folder

    def rejected(self, expected: str) -> InputError:
        """Move the file aside, and return an error that says it is not what was `expected`."""
        self.path.replace(aside := Path(f"{self.path}.rejected"))
        return InputError(
            f"the download from {redact(self.url)} is no {expected}: it may be a login or error "
            f"page. It was moved to {aside}. Check the address, and run again to download it anew."
        )
