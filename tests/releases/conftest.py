import tarfile
from pathlib import Path

import pytest

RELEASES = sorted(file.stem for file in Path(__file__).parent.glob("*.keys"))


@pytest.fixture(scope="session")
def unpack(tmp_path_factory):
    """Gives a new folder, named as a release, with what `record.py` kept of that release."""

    def unpacked(name):
        folder = tmp_path_factory.mktemp("release") / name
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
        return folder

    return unpacked


@pytest.fixture(params=RELEASES)
def release(request, unpack):
    return unpack(request.param)
