import shutil

import pytest

from tests.support import command, write_sweep

WHOLE = {
    "data": {
        "ood": ["shift"],
        "corruptions": {"limit": 3},
        "anomalies": ["odd", {"dataset": "blobs", "limit": 8}],
    },
    "grid": {
        "augmentations": ["mixup"],
        "include": ["(LP+vat)+(FT+randaug)", "WiSE(LP+FT)"],
    },
    "lp": {"lr": [0.003, 0.03]},
    "ft": {"lr": [0.001, 1e12]},
    "adversarial": {"limit": 12, "steps": 2},
}


@pytest.fixture(scope="session")
def swept(data, tmp_path_factory):
    """(sweep file, output, finished process) of one sweep with every kind of step, through Ray."""
    folder = tmp_path_factory.mktemp("swept")
    file = write_sweep(folder / "tiny.yaml", data, **WHOLE)
    finished = command("run", file, "--out", folder / "out")
    assert finished.returncode == 0, finished.stderr
    return file, folder / "out", finished


@pytest.fixture
def out(swept, tmp_path):
    """A copy of that output, to change at will."""
    return shutil.copytree(swept[1], tmp_path / "moved")


@pytest.fixture
def own_data(data, tmp_path):
    """A copy of the images, to change at will."""
    return shutil.copytree(data, tmp_path / "data")
