"""Stopping a real sweep at a known point, and checking what a fault there has left."""

import pickle
import subprocess
from contextlib import contextmanager, suppress

import pandas as pd
import psutil

from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.support import ADAPTSWEEP, untimed, wait_for

GATED = {
    "grid": {"protocols": ["LP", "LP+(FT+randaug)"]},
    "ft": {"epochs": 4, "batchnorm": "train"},
    "resources": {"checkpoint_seconds": 0},
}


class Gate:
    """While it is closed, workers wait at each checkpoint of a fine-tuning. See `gate/`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "closed").touch()

    def open(self):
        (self.folder / "closed").unlink()

    def waiting(self):
        """The ID of each waiting worker's node, by its process."""
        nodes = {}
        for pid, node in (file.stem.split("-") for file in self.folder.glob("*.waiting")):
            with suppress(psutil.NoSuchProcess):
                nodes[psutil.Process(int(pid))] = node
        return {worker: nodes[worker] for worker in alive(nodes)}

    def nodes(self):
        """The ID of each waiting worker's node, where its process cannot be seen from here."""
        return [file.stem.split("-")[1] for file in self.folder.glob("*.waiting")]

    def await_worker(self, driver, other_than=()):
        def arrived():
            assert driver.poll() is None, driver.stderr.read()
            return self.waiting().keys() - set(other_than)

        return wait_for(arrived).pop()

    def throw(self, error):
        """Have one waiting worker raise it."""
        (draft := self.folder / "draft").write_bytes(pickle.dumps(error))
        draft.rename(self.folder / "error")
        wait_for(lambda: not (self.folder / "error").exists())

    @contextmanager
    def holding(self, file, out, *arguments, command=(*ADAPTSWEEP, "run"), **options):
        """A driver whose fine-tuning waits here, and the records that it has so far."""
        # A shell's background job ignores SIGINT, and its children would inherit that.
        line = ["env", "--default-signal=INT,HUP", *command, file, "--out", out, *arguments]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(line, **pipes, **options) as driver:
            try:
                self.await_worker(driver)
                yield driver, Store(Location(str(out))).records()
            finally:
                driver.kill()


def family_of(driver):
    return psutil.Process(driver.pid).children(recursive=True)


def alive(processes):
    """Any of them may end while it is read."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def assert_unharmed(out, unbroken, finished_before):
    for name in ("results", "details", "history"):
        pd.testing.assert_frame_equal(untimed(out, name), untimed(unbroken, name), check_exact=True)
    records = Store(Location(str(out))).records()
    assert all(records[key] == record for key, record in finished_before.items())
    assert not any(out.glob("store/checkpoints/*-*"))
