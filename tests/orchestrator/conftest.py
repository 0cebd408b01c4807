import shutil
from types import SimpleNamespace

import pytest

from tests.support import command, shared_folder, write_sweep

WHOLE = {
    "data": {
        "ood": ["shift"],
        "corruptions": {"limit": 3},
        "anomalies": ["odd", {"dataset": "blobs", "limit": 8}],
    },
    "grid": {"augmentations": ["mixup"], "include": ["(LP+vat)+(FT+randaug)", "WiSE(LP+FT)"]},
    "lp": {"lr": [0.003, 0.03]},
    "ft": {"lr": [0.001, 1e12]},
    "adversarial": {"limit": 12, "steps": 2},
}


@pytest.fixture(scope="session")
def swept(data, tmp_path_factory):
    """One sweep with every kind of step, run through Ray, and what it printed."""

    def fill(folder):
        file = write_sweep(folder / "tiny.yaml", data, **WHOLE)
        finished = command("run", file, "--out", folder / "out")
        (folder / "stdout").write_text(finished.stdout)
        (folder / "stderr").write_text(finished.stderr)

    folder = shared_folder(tmp_path_factory, "swept", fill)
    printed = {name: (folder / name).read_text() for name in ("stdout", "stderr")}
    return SimpleNamespace(file=folder / "tiny.yaml", out=folder / "out", **printed)


@pytest.fixture
def out(swept, tmp_path):
    """A copy of that output, to change at will."""
    return shutil.copytree(swept.out, tmp_path / "moved")


@pytest.fixture
def own_data(data, tmp_path):
    """A copy of the images, to change at will."""
    return shutil.copytree(data, tmp_path / "data")
