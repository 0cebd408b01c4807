"""The peak memory of `predict`, on 5,000 images and on 50,000.

python -m benchmarks.predict_memory MODEL
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import ADAPTSWEEP, write_classes

with tempfile.TemporaryDirectory() as temporary:
    peaks = []
    for count in (5000, 50_000):
        images = write_classes(Path(temporary) / f"{count}", ["a", "b"], count // 2, side=96)
        with (rows := Path(temporary) / "rows.csv").open("w") as stdout:
            began, line = time.perf_counter(), [*ADAPTSWEEP, "predict", sys.argv[1], images]
            process = subprocess.Popen(line, stdout=stdout, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        assert len(rows.read_text().splitlines()) == count + 1
        peaks.append(usage.ru_maxrss / 1000)
        print(
            f"{count:,} images: {peaks[-1]:.0f} MB, {time.perf_counter() - began:.0f} s", flush=True
        )
    print(f"Growth: {peaks[1] / peaks[0] - 1:+.1%}")
