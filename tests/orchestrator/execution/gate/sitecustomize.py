"""Holds each fine-tuning at a checkpoint while $GATE/closed exists. Python loads it at start."""

import os
import pickle
import sys
import time
from contextlib import suppress
from pathlib import Path


def wait_at(gate):
    import ray

    (waiting := gate / f"{os.getpid()}-{ray.get_runtime_context().get_node_id()}.waiting").touch()
    try:
        while (gate / "closed").exists():
            with suppress(FileNotFoundError):
                raise pickle.loads((gate / "error").rename(gate / "taken").read_bytes())
            time.sleep(0.05)
    finally:
        waiting.unlink()


if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):
    from orchestrator.store.attempt import Checkpoint

    def save_and_wait(checkpoint, state, save=Checkpoint.save):
        save(checkpoint, state)
        if checkpoint._key.startswith("finetune"):
            wait_at(Path(os.environ["GATE"]))

    Checkpoint.save = save_and_wait
