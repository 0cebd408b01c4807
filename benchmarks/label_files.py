"""How the time and memory of finding and reading labels grow from 10,000 to 100,000 images.

python -m benchmarks.label_files
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

from adaptation.sources.files import list_path
from orchestrator.init.first_sweep import detect
from orchestrator.spec.data import Source
from tests.orchestrator.init.label_formats import FORMATS

CLASSES = ["beech", "birch", "scots pine"]


def write(layout, folder, count):
    """The images are empty files, as none is decoded."""
    labels = [CLASSES[number % 3] for number in range(count)]
    layout(folder, pd.DataFrame({"label": labels, "content": b""}))


def measure(folder, count):
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    found = detect(folder)
    detected = time.perf_counter()
    source = Source.model_validate(found.layout.splits["train"])
    assert len(list_path(found.root / source.path, source, found.root)) == count
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{detected - began:.1f} s + {time.perf_counter() - detected:.1f} s, {peak / 1e6:.0f} MB"


def in_new_process(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


for layout in FORMATS:
    cells = []
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as temporary:
            in_new_process(write, layout, folder := Path(temporary), count)
            cells.append(in_new_process(measure, folder, count))
    print(f"| {layout.__name__} | {' | '.join(cells)} |", flush=True)
