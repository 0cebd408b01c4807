"""The paper's downloads in miniature, written in their official formats."""

import argparse
import io
import pickle
import shutil

import lmdb
import numpy as np
import torch
from PIL import Image
from scipy.io import savemat

from adaptation.sources.catalogue import CIFAR10_CLASSES
from evaluation.corruptions import CORRUPTIONS
from tests.support import picture, random_weights, write_classes

STL10_CLASSES = "airplane bird car cat deer dog horse monkey ship truck".split()  # noqa: SIM905
EXTRA_CORRUPTIONS = ["speckle_noise", "gaussian_blur", "spatter", "saturate"]
_rng = np.random.default_rng(0)


def _pixels(count, side=32):
    return np.stack([picture(_rng, side) for _ in range(count)])


def _cifar(folder, batches, labels_key, meta_name, meta):
    folder.mkdir(parents=True)
    for name in batches:
        rows = _pixels(10).transpose(0, 3, 1, 2).reshape(10, -1)
        (folder / name).write_bytes(pickle.dumps({"data": rows, labels_key: list(range(10))}))
    (folder / meta_name).write_bytes(pickle.dumps(meta))


def _cifar10(root):
    batches = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    meta = {"label_names": list(CIFAR10_CLASSES)}
    _cifar(root / "cifar-10-batches-py", batches, "labels", "batches.meta", meta)


def _cifar100(root):
    meta = {"fine_label_names": [f"class {n}" for n in range(100)]}
    _cifar(root / "cifar-100-python", ["train", "test"], "fine_labels", "meta", meta)


def _stl10(root):
    (folder := root / "stl10_binary").mkdir()
    pixels = _pixels(10, 96)
    pixels[:, :8] = 255  # A white band along the top shows which way is up.
    (folder / "test_X.bin").write_bytes(pixels.transpose(0, 3, 2, 1).tobytes())
    (folder / "test_y.bin").write_bytes(bytes(range(1, 11)))
    (folder / "class_names.txt").write_text("\n".join(STL10_CLASSES))


def _cifar10c(root):
    """Two images at five severities. Each one's first pixel holds its severity."""
    (folder := root / "CIFAR-10-C").mkdir()
    np.save(folder / "labels.npy", np.tile(np.uint8([0, 1]), 5))
    for name in [*CORRUPTIONS, *EXTRA_CORRUPTIONS]:
        pixels = _pixels(10)
        pixels[:, 0, 0, 0] = np.repeat([1, 2, 3, 4, 5], 2)
        np.save(folder / f"{name}.npy", pixels)


def _textures(root):
    write_classes(root / "dtd/images", ["banded"], 4, seed=5, side=50)
    (root / "dtd/labels").mkdir()
    (root / "dtd/labels/test1.txt").write_text("banded/0.png\nbanded/1.png\nbanded/3.png\n")


def _lsun(root):
    with lmdb.open(str(root / "test_lmdb")) as database, database.begin(write=True) as writing:
        for index, pixels in enumerate(_pixels(3, 40)):
            Image.fromarray(pixels).save(buffer := io.BytesIO(), "WEBP")
            writing.put(f"key{index}".encode(), buffer.getvalue())


def _places365(root):
    write_classes(root, ["val_256"], 3, seed=6, side=64)


ARCHIVES = {
    "cifar-10-python": ("gztar", _cifar10),
    "cifar-100-python": ("gztar", _cifar100),
    "stl10_binary": ("gztar", _stl10),
    "CIFAR-10-C": ("tar", _cifar10c),
    "dtd-r1.0.1": ("gztar", _textures),
    "test_lmdb": ("zip", _lsun),
    "val_256": ("tar", _places365),
}


def write_downloads(site):
    for name, (kind, write) in ARCHIVES.items():
        (draft := site / "drafts" / name).mkdir(parents=True)
        write(draft)
        shutil.make_archive(str(site / name), kind, draft)
    digits = {"X": _pixels(3).transpose(1, 2, 3, 0), "y": np.uint8([[1], [10], [3]])}
    savemat(site / "test_32x32.mat", digits)
    body = {key: value for key, value in random_weights("resnet50").items() if "fc." not in key}
    projector = {"fc.0.weight": torch.ones(4, 2048), "fc.2.weight": torch.ones(2, 4)}
    state = {f"module.encoder_q.{key}": value for key, value in (body | projector).items()}
    checkpoint = {"epoch": 800, "state_dict": state, "args": argparse.Namespace(arch="resnet50")}
    torch.save(checkpoint, site / "moco_v2_800ep_pretrain.pth.tar")
