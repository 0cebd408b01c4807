"""The paper's benchmark, from miniatures on a loopback server."""

import hashlib

import numpy as np
import pytest
from torchvision import datasets

from adaptation import InputError
from adaptation.models.backbones import NAMED
from adaptation.sources.catalogue import CATALOGUE, CIFAR10C
from evaluation.corruptions import CORRUPTIONS
from evaluation.metrics.definitions import MAIN_METRICS
from orchestrator.inputs.ingest import Ingest
from orchestrator.spec.reader import read_sweep
from tests.orchestrator.inputs.miniatures import write_downloads
from tests.support import SWEEPS, command, planned, table, write_classes

PAPER = SWEEPS / "paper.yaml"
SMALL = ["image_size=32", "data.validation=0.2", "grid.seeds=[0]", "lp.epochs=2", "ft.epochs=1"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    write_downloads(folder := tmp_path_factory.mktemp("site"))
    return folder


@pytest.fixture
def mirror(site, serve, empty_cache, monkeypatch):
    """Point every download at the miniatures. torchvision knows the real files' checksums too."""
    address = serve(site)
    downloads = [CIFAR10C, NAMED["mocov2_resnet50"][1], *(d.download for d in CATALOGUE.values())]
    for download in filter(None, downloads):
        name = download.path.name
        monkeypatch.setitem(vars(download), "url", f"{address}/{name}")
        md5 = hashlib.md5((site / name).read_bytes()).hexdigest()
        monkeypatch.setitem(vars(download), "md5", md5)
    for reader in (datasets.cifar, datasets.stl10, datasets.svhn):
        monkeypatch.setattr(reader, "check_integrity", lambda *_: True)
    return address


def test_every_official_format_is_read_and_no_set_is_skipped(mirror, empty_cache, tmp_path):
    with pytest.raises(InputError, match=r"anomalies\[6\]: Places69 has no confirmed address"):
        Ingest(read_sweep(PAPER, SMALL))
    swaps = ["data.anomalies[6].dataset=places365", "data.anomalies[0].dataset=cifar100"]
    ingest, store, _ = planned(PAPER, tmp_path / "out", [*SMALL, *swaps])

    (stl10,) = ingest.splits.ood
    in_file_order = stl10.labels[np.argsort(stl10.listing.table.index)]
    assert list(in_file_order) == [0, 2, 1, 3, 4, 5, 7, 8, 9]
    assert stl10.dropped == 1
    assert (next(stl10.listing.decoded(96))[:, :8] == 255).all()
    sizes = {split.name: len(split.listing) for split in ingest.splits.anomalies}
    assert sizes == {"cifar100": 10, "svhn": 3, "textures": 3, "lsun": 3, "places365": 3}

    corrupted = {name: step for suite, name, step in ingest.inputs[0].sets if suite == "corruption"}
    assert list(corrupted) == list(CORRUPTIONS)
    folder = tmp_path / "out/store/steps" / store.record(corrupted["fog"].key).folder
    assert list(np.load(folder / "images.npy")[:, 0, 0, 0]) == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert len(set(np.load(folder / "units.npy"))) == 2


@pytest.mark.slow
def test_the_papers_sweep_runs_end_to_end(mirror, empty_cache, tmp_path):
    write_classes(empty_cache / "places69", ["porch"], 3, seed=7)
    Ingest(read_sweep(PAPER, SMALL))  # From here on, the cache serves the data.
    overrides = [
        *SMALL,
        *(f"data.anomalies[{index}].limit=3" for index in range(3)),
        f"backbone.weights={NAMED['mocov2_resnet50'][1].url}",
        "lp.lr=[0.01, 30]",
        "ft.lr=[1e-5, 3e-4]",
        "resources.gpu=0",
    ]
    command("run", PAPER, "--out", tmp_path / "out", *(f"--set={o}" for o in overrides))
    results, details = table(tmp_path / "out", "results"), table(tmp_path / "out", "details")
    assert len(results) == 34
    assert results[list(MAIN_METRICS)].notna().all().all()
    assert details.query("suite == 'anomaly'").dataset.nunique() == 7
