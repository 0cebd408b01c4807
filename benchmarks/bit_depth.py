"""A probe's accuracy on copies of CIFAR-10 images at 8, 10 and 12 bits, in `run` and in `predict`.

python -m benchmarks.bit_depth DATA
"""

import io
import sys
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from tests.support import cli, frame_of, run_here, table

DEPTHS = {8: ".png", 10: ".tif", 12: ".png"}


def write_copies(originals, bits, mode, folder):
    for path, label in zip(originals.path, originals.label, strict=True):
        values = np.asarray(Image.open(path).convert(mode))
        values = values.astype(np.uint16) << (bits - 8) if bits > 8 else values
        (folder / label).mkdir(parents=True, exist_ok=True)
        if (copy := (folder / label / path.name).with_suffix(DEPTHS[bits])).suffix == ".tif":
            tifffile.imwrite(copy, values)
        else:
            copy.write_bytes(imagecodecs.png_encode(values))


def predicted_accuracy(model, folder):
    rows = pd.read_csv(io.StringIO(cli("predict", model, folder).stdout))
    return np.mean(rows.label == [Path(path).parent.name for path in rows.path])


for mode in ("RGB", "L"):
    with tempfile.TemporaryDirectory() as temporary:
        for bits in DEPTHS:
            root = Path(temporary, str(bits))
            for split in ("train", "test"):
                originals = frame_of(Path(sys.argv[1], "cifar10", split)).groupby("label").head(200)
                write_copies(originals, bits, mode, root / split)
            sweep = {
                "backbone": "resnet18.a1_in1k",
                "data": {
                    "root": root,
                    "train": "train",
                    "test": "test",
                    "validation": 0.15,
                    "corruptions": None,
                },
                "grid": {"protocols": ["LP"], "seeds": [0]},
            }
            run_here(sweep, root / "out")
            cli("export", root / "out", "--to", root / "model")
            own, by_8 = (
                predicted_accuracy(each / "model", root / "test")
                for each in (root, root.with_name("8"))
            )
            in_run = table(root / "out", "results").id_accuracy.item()
            print(
                f"{mode} at {bits} bits: run {in_run:.3f}, predict {own:.3f}, "
                f"predict by the 8-bit model {by_8:.3f}",
                flush=True,
            )
