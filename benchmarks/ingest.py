"""The time and memory of `check`, and of all that `run` does with images before it trains.

The caches are empty each time.

python -m benchmarks.ingest
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import picture, process, save_random_weights, write_classes, write_sweep

# A process of its own, so that its peak memory is that of this work alone.
MEASURED = """
import re, sys, time
from pathlib import Path
began = time.perf_counter()
{}
peak = re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]
print(f"{{time.perf_counter() - began:.1f}} s, {{int(peak) / 1000:.0f}} MB")
"""
WORK = {
    "check": """
from orchestrator.cli import app
app(["check", sys.argv[1], "--out", sys.argv[2]], standalone_mode=False)
""",
    "run": """
from orchestrator.inputs.ingest import Ingest, splits_for_storing
from orchestrator.spec.reader import read_sweep
from orchestrator.store.location import Location
from orchestrator.store.store import Store
sweep = read_sweep(Path(sys.argv[1]))
ingest = Ingest(sweep, splits_for_storing(sweep))
store = Store.create(Location(sys.argv[2]), [])
ingest.warnings()
ingest.write_missing({}, store)
""",
}


def write_photographs(folder, count):
    """12-megapixel JPEGs of about 4 MB, a phone's size. Twelve pictures are made distinct files."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / "ab"[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < 12:
            pixels = picture(rng, 4000)[:3000] + rng.normal(0, 5, (3000, 4000, 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=92)
        else:
            path.write_bytes(path.with_stem(f"{number % 12}").read_bytes() + str(number).encode())


def measured(root, folder, work):
    shutil.rmtree(root / "out", ignore_errors=True)
    (root / "cache/fingerprints.db").unlink(missing_ok=True)
    shutil.rmtree(root / "cache/near-copies", ignore_errors=True)
    file = write_sweep(root / "s.yaml", root, image_size=224, data={"train": folder, "test": 0.2})
    environment = os.environ | {"ADAPTSWEEP_CACHE": str(root / "cache")}
    line = sys.executable, "-c", MEASURED.format(WORK[work]), file, root / "out"
    return process(*line, env=environment).stdout.splitlines()[-1]


def ingest(root, folder):
    return "; ".join(f"{work} {measured(root, folder, work)}" for work in WORK)


with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    save_random_weights("test_resnet", root / "test_resnet.safetensors")
    write_classes(root / "first", ["a", "b"], 10)
    ingest(root, "first")  # This converts the backbone, which is then cached.
    for count in (6000, 60_000):
        write_classes(root / f"{count}", ["a", "b"], count // 2, seed=count)
        print(f"{count:,} PNGs of 32 px: {ingest(root, f'{count}')}", flush=True)
    for count in (120, 1200):
        write_photographs(root / f"{count}", count)
        print(f"{count:,} photographs: {ingest(root, f'{count}')}", flush=True)
