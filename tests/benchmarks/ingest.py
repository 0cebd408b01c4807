"""Ingest from nothing, here and in a release, and its memory at ten times the images.

python -m tests.benchmarks.ingest CHECKOUT    CHECKOUT is the source of release 0.1.0
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import picture, save_random_weights, write_classes, write_sweep

COUNT = 120
# All that `run` does with the images before it trains: list, hash, check, audit, decode and store.
INGEST = """
import hashlib, re, sys, time
from pathlib import Path
if Path("orchestrator/inputs").exists():
    from orchestrator.inputs.audit import audit
    from orchestrator.inputs.ingest import Ingest
    from orchestrator.spec.reader import read_sweep
    from orchestrator.store.location import Location
    from orchestrator.store.store import Store
    prepare = lambda sweep: Ingest(sweep, for_storing=True)
else:
    from orchestrator.audit import audit
    from orchestrator.ingest import Ingest
    from orchestrator.location import Location
    from orchestrator.store import Store
    from orchestrator.sweepfile import read_sweep
    prepare = Ingest.prepare
began = time.perf_counter()
ingest = prepare(read_sweep(Path(sys.argv[1])))
store = Store.create(Location(sys.argv[2]), [])
audit(ingest.survey)
records = [ingest.write(part.step, store) for _, part in ingest.survey.parts]
seconds = time.perf_counter() - began
stored = sorted((record.key, *map(str, record.files.values())) for record in records)
peak = re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]
print(seconds, int(peak) / 1000, hashlib.sha256(str(stored).encode()).hexdigest())
"""


def write_photographs(folder, count):
    """12-megapixel JPEGs of about 4 MB, a phone's size. Twelve pictures are made distinct files."""
    rng = np.random.default_rng(0)
    for number in range(count):
        (path := folder / "ab"[number % 2] / f"{number}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        if number < 12:
            grain = rng.normal(0, 5, (3000, 4000, 1))
            Image.fromarray((picture(rng, 4000)[:3000] + grain).clip(0, 255).astype(np.uint8)).save(
                path, quality=92
            )
        else:
            same = folder / "ab"[number % 2] / f"{number % 12}.jpg"
            path.write_bytes(same.read_bytes() + str(number).encode())


def ingest(source, root, folder):
    """(seconds, peak megabytes, a hash of the keys and the stored bytes)."""
    shutil.rmtree(root / "out", ignore_errors=True)
    (root / "cache/fingerprints.db").unlink(missing_ok=True)
    shutil.rmtree(root / "cache/near-copies", ignore_errors=True)
    file = write_sweep(root / "s.yaml", root, image_size=224, data={"train": folder, "test": 0.2})
    environment = os.environ | {"PYTHONPATH": str(source), "ADAPTSWEEP_CACHE": str(root / "cache")}
    line = [sys.executable, "-c", INGEST, file, root / "out"]
    seconds, peak, stored = subprocess.check_output(line, cwd=source, env=environment).split()
    return float(seconds), float(peak), stored


with tempfile.TemporaryDirectory() as temporary:
    root, sources = Path(temporary), {"release": Path(sys.argv[1]), "this": Path.cwd()}
    save_random_weights("test_resnet", root / "test_resnet.safetensors")
    write_photographs(root / "few", COUNT)
    print(f"{(root / 'few/a/0.jpg').stat().st_size / 1e6:.1f} MB a photograph")
    # The first round converts the backbone, and is not counted.
    rounds = [{name: ingest(each, root, "few") for name, each in sources.items()} for _ in range(4)]
    assert len({stored for each in rounds for *_, stored in each.values()}) == 1
    best = {name: min(each[name] for each in rounds[1:]) for name in sources}
    for name, (seconds, peak, _) in best.items():
        print(f"{name}, {COUNT} images: {seconds:.1f} s, {peak:.0f} MB")
    print(
        f"{best['release'][0] / best['this'][0]:.2f} times as fast, with the same keys and pixels"
    )
    write_photographs(root / "many", 10 * COUNT)
    seconds, peak, _ = ingest(sources["this"], root, "many")
    print(f"this, {10 * COUNT:,} images: {seconds:.1f} s, {peak:.0f} MB")
    for count in (6000, 60_000):
        write_classes(root / f"{count}", ["a", "b"], count // 2, seed=count)
        for name, source in sources.items():
            seconds, peak, _ = ingest(source, root, f"{count}")
            print(f"{name}, {count:,} PNGs of 32 px: {seconds:.1f} s, {peak:.0f} MB")
