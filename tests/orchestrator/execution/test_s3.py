"""An output on S3, as rclone serves it."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

from orchestrator.store.lease import holder, leased
from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.orchestrator.execution.faults import assert_unharmed
from tests.support import (
    ADAPTSWEEP,
    cli,
    free_port,
    listening,
    save_random_weights,
    wait_for,
    write_sweep,
)

pytestmark = pytest.mark.slow
SECRET = "testsecretkey"


class Server:
    """An S3 server that keeps its `bucket` in a folder. `uri` is an output there."""

    def __init__(self, folder):
        self.bucket, self._port = folder / "bucket", free_port()
        self.bucket.mkdir(parents=True)
        self.query = f"endpoint_override=127.0.0.1:{self._port}&scheme=http&region=us-east-1"
        self.uri = f"s3://testkey:{SECRET}@bucket/run?{self.query}"

    def start(self):
        options = f"--addr=127.0.0.1:{self._port}", f"--auth-key=testkey,{SECRET}"
        line = ["rclone", "serve", "s3", *options, self.bucket.parent]
        self._process = subprocess.Popen(line, stderr=subprocess.DEVNULL)
        wait_for(lambda: listening(self._port), 30)

    def bytes_read(self):
        return psutil.Process(self._process.pid).io_counters().read_chars

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def s3(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    monkeypatch.setenv("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required")
    (server := Server(tmp_path / "s3")).start()
    yield server
    server.kill()


def test_a_sweep_runs_with_its_output_on_s3(s3, data, tmp_path):
    query, bucket = s3.query, s3.bucket
    save_random_weights("resnet18", weights := tmp_path / "resnet18.safetensors")
    changes = {"grid": {"protocols": ["LP", "FT"]}, "resources": {"checkpoint_seconds": 0}}
    file = write_sweep(tmp_path / "s.yaml", data, "resnet18", **changes)
    out, sizes = s3.uri, [0]

    def finished():
        for checkpoint in bucket.glob("run/store/checkpoints/finetune*"):
            with suppress(FileNotFoundError):
                sizes.append(checkpoint.stat().st_size)
        return driver.poll() is not None

    with (tmp_path / "log").open("w") as log:
        driver = subprocess.Popen([*ADAPTSWEEP, "run", file, "--out", out], stdout=log, stderr=log)
        wait_for(finished)
    assert driver.returncode == 0, (tmp_path / "log").read_text()
    assert max(sizes) > weights.stat().st_size > 40e6  # Uploads go in parts of 10 MB.

    results = pd.read_parquet(f"s3://testkey:{SECRET}@bucket/run/results.parquet?{query}")
    assert list(results.status) == ["complete"] * 2
    assert results.id_accuracy.notna().all()
    exporting = ["export", out, "FT", "--to", tmp_path / "model"]
    for arguments in (
        ["status", out],
        ["pareto", out],
        ["report", out],
        exporting,
        ["mistakes", out],
        ["clean", out, "--keep", "recommended"],
        ["run", file, "--out", out],
    ):
        assert SECRET not in cli(*arguments).output
    assert len(list(bucket.rglob("model.safetensors"))) + len(list(bucket.rglob("head.*"))) == 1
    written = [tmp_path / "log", *filter(Path.is_file, bucket.rglob("*"))]
    assert not any(SECRET.encode() in file.read_bytes() for file in written)


def test_work_whose_record_cannot_be_understood_is_set_aside_on_s3_too(s3):
    bucket = s3.bucket
    store = Store.create(Location(s3.uri), [])
    store.location.write("store/steps/probe-1.a/head.safetensors", b"trained")
    store.location.write("store/records/probe-1.json", b"{")
    with pytest.warns(UserWarning, match="probe-1 cannot be understood"):
        assert store.recover() == {}
    kept = [file for file in bucket.glob("run/store/**/*.*") if file.suffix == ".safetensors"]
    assert [(file.parts[-5], file.read_bytes()) for file in kept] == [("set-aside", b"trained")]


def test_a_lease_on_s3_holds_by_the_servers_clock_and_is_seldom_written(s3):
    bucket = s3.bucket
    location = Store.create(Location(s3.uri), []).location
    with leased(location, list):
        first = holder(location)
        time.sleep(3)
        assert holder(location) == first
        assert 2 <= location.age("store/lease.json") < 60
    assert holder(location) is None
    assert not any(bucket.rglob("lease*"))


def test_an_outage_of_a_minute_fails_no_step(s3, unbroken, gate):
    with gate.holding(unbroken.file, s3.uri) as (driver, before):
        s3.kill()
        gate.open()
        time.sleep(60)
        s3.start()
        assert driver.wait(300) == 0, driver.stderr.read()
    assert_unharmed(out := s3.bucket / "run", unbroken.out, before)
    store = Store(Location(str(out)))
    records = store.records()
    assert store.recover(thorough=True) == records
    named = {f"{record.folder}/{name}" for record in records.values() for name in record.files}
    assert set(store.location.files("store/steps")) - {".keep"} == named


@pytest.mark.parametrize("megabytes", [1, 25])
def test_a_write_that_is_cut_short_leaves_the_object_as_it_was(s3, megabytes):
    def cut_short():
        yield bytes(megabytes * 10**6)
        raise KeyboardInterrupt

    (location := Location(s3.uri)).write("object", b"before")
    with pytest.raises(KeyboardInterrupt):
        location.write("object", cut_short())
    assert location.read("object") == b"before"


def test_an_upload_that_an_outage_interrupts_is_made_again(s3):
    (location := Location(s3.uri)).write("first", b"")
    content = os.urandom(10**6) * 200
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(location.write, "large", content)
        wait_for(lambda: s3.bytes_read() > 30e6)
        s3.kill()
        assert not writing.done()
        time.sleep(10)
        s3.start()
        writing.result()
    assert b"".join(location.chunks("large")) == content


def test_a_store_that_has_never_answered_is_an_error_and_no_outage(s3):
    s3.kill()
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        Location(s3.uri).exists("object")
