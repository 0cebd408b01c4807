"""Public data sets by name: where each comes from, and how its files are read."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from adaptation.cache import atomic_folder, cache_folder, cached_folder
from adaptation.downloads import Download
from adaptation.errors import InputError
from adaptation.images.fingerprints import file_digest
from adaptation.sources.classes import ClassMap
from adaptation.sources.digits import handwritten_digits, printed_digits
from adaptation.sources.files import list_folder
from adaptation.sources.listing import Listing

Arrays = tuple[np.ndarray, list[str]]
Reader = Callable[[Path, str], Listing]


@dataclass(frozen=True)
class Dataset:
    """A public data set. `read` lists one split of the unpacked `download`.

    `aliases` rename its classes that match no training class. `by_hand` gives instructions for a
    data set that cannot be downloaded.
    """

    read: Reader
    download: Download | None = None
    splits: tuple[str, ...] = ("train", "test")
    aliases: ClassMap = field(default_factory=dict)
    by_hand: Callable[[], str] | None = None

    def listing(self, split: str) -> Listing:
        return self.read(self.download.unpacked() if self.download else cache_folder(), split)


def _cached(name: str, read: Callable[[Path, str], Arrays]) -> Reader:
    """Return a reader that caches the arrays of `read`, so that later runs only memory-map them."""

    def listing(root: Path, split: str) -> Listing:
        def save(draft: Path) -> None:
            pixels, labels = read(root, split)
            np.save(draft / "pixels.npy", np.ascontiguousarray(pixels))
            (draft / "labels.json").write_text(json.dumps(labels))

        folder = cached_folder(f"arrays/{name}-{split}", save)
        labels = json.loads((folder / "labels.json").read_text())
        return Listing.of_pixels(f"{name}/{split}", np.load(folder / "pixels.npy", "r"), labels)

    return listing


def _cifar(reader: str) -> Callable[[Path, str], Arrays]:
    def read(root: Path, split: str) -> Arrays:
        from torchvision import datasets

        data = getattr(datasets, reader)(root, train=split == "train")
        return data.data, [data.classes[target] for target in data.targets]

    return read


def _stl10(root: Path, split: str) -> Arrays:
    from torchvision.datasets import STL10

    data = STL10(root, split)
    return data.data.transpose(0, 2, 3, 1), [data.classes[label] for label in data.labels]


def _svhn(root: Path, split: str) -> Arrays:
    from torchvision.datasets import SVHN

    data = SVHN(root, split)
    return data.data.transpose(0, 2, 3, 1), [str(label) for label in data.labels]


def _textures(root: Path, split: str) -> Listing:
    names = (root / "dtd" / "labels" / f"{split}1.txt").read_text().split()
    images = [str(root / "dtd" / "images" / name) for name in names]
    return Listing.of(images, [name.split("/")[0] for name in names])


def _lsun(root: Path, split: str) -> Listing:
    """List LSUN, after copying its images out of their LMDB file.

    torchvision's reader would write a cache file into the working folder.
    """
    if not (root / "images").exists():
        import lmdb

        database = lmdb.open(str(root / "test_lmdb"), readonly=True, lock=False)
        with database, database.begin() as transaction, atomic_folder(root / "images") as draft:
            for index, (_, image) in enumerate(transaction.cursor()):
                (draft / f"{index}.webp").write_bytes(image)
    return list_folder(root / "images")


def _places69_by_hand() -> str:
    return (
        f"Places69 has no confirmed address. Put its images in {cache_folder() / 'places69'}, "
        "or give their folder as a path, or use the stand-in {dataset: places365}."
    )


def _places69(root: Path, split: str) -> Listing:
    if not (root / "places69").is_dir():
        raise InputError(_places69_by_hand())
    return list_folder(root / "places69")


_TORONTO = "https://www.cs.toronto.edu/~kriz"
CATALOGUE = {
    "digits": Dataset(_cached("digits", lambda *_: handwritten_digits()), splits=("all",)),
    "printed_digits": Dataset(
        _cached("printed_digits", lambda *_: printed_digits()), splits=("all",)
    ),
    "cifar10": Dataset(
        _cached("cifar10", _cifar("CIFAR10")),
        Download(f"{_TORONTO}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),
    ),
    "cifar100": Dataset(
        _cached("cifar100", _cifar("CIFAR100")),
        Download(f"{_TORONTO}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),
    ),
    "stl10": Dataset(
        _cached("stl10", _stl10),
        Download(
            "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
            "91f7769df0f17e558f3565bffb0c7dfb",
        ),
        aliases={"car": "automobile", "monkey": None},
    ),
    "svhn": Dataset(
        _cached("svhn", _svhn),
        Download(
            "http://ufldl.stanford.edu/housenumbers/test_32x32.mat",
            "eb5a983be6a315427106f1b164d9cef3",
        ),
        splits=("test",),
    ),
    "textures": Dataset(
        _textures,
        Download(
            "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
            "fff73e5086ae6bdbea199a49dfb8a4c1",
        ),
        splits=("train", "val", "test"),
    ),
    "lsun": Dataset(_lsun, Download("http://dl.yf.io/lsun/scenes/test_lmdb.zip"), ("test",)),
    "places365": Dataset(
        lambda root, _: list_folder(root / "val_256"),
        Download(
            "http://data.csail.mit.edu/places/places365/val_256.tar",
            "e27b17d8d44f4af9a78502beb927f808",
        ),
        splits=("val",),
    ),
    "places69": Dataset(_places69, splits=("test",), by_hand=_places69_by_hand),
}

CIFAR10C = Download(
    "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499"
)
CIFAR10_CLASSES = (
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
)  # fmt: skip


def cifar10c(corruption: str, limit: int | None) -> Listing:
    """Return one corruption of CIFAR-10-C: the first `limit` test images, at each severity."""
    folder = CIFAR10C.unpacked() / "CIFAR-10-C"
    file = folder / f"{corruption}.npy"
    labels = np.array(CIFAR10_CLASSES)[np.load(folder / "labels.npy")].tolist()
    sources = np.arange(len(labels)) % (len(labels) // 5)
    names = [f"cifar10/test/{source}" for source in sources]
    table = Listing.of(names, labels).table.assign(digest=file_digest(file), unit=names, low=np.nan)
    return Listing(table, np.load(file, "r"))[sources < (limit or len(labels))]
