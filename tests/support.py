"""Small inputs, and ways to run a sweep on them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import yaml
from filelock import FileLock
from PIL import Image
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from adaptation.methods.model_step import ModelStep
from adaptation.models.backbones import BackboneSource
from adaptation.models.network import Encoder, batchnorms
from adaptation.models.pretrained import fetch_backbone
from orchestrator.cli import app
from orchestrator.driver import Driver
from orchestrator.init.given import sweep_from
from orchestrator.inputs.ingest import Ingest
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.store.location import Location
from orchestrator.store.records import Record
from orchestrator.worker.run_step import run_step
from orchestrator.worker.workspace import Workspace

SWEEPS = Path(__file__).parents[1] / "sweeps"
ADAPTSWEEP = [sys.executable, "-m", "orchestrator"]
FOLDS = {"validation": None}  # A `data` section that has a tiny sweep cross-validated.
OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:none",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def picture(rng, side=32, tint=(0, 0, 0)):
    """Smooth random colours, as uint8 (side, side, 3)."""
    coarse = (rng.integers(20, 170, (6, 6, 3)) + np.array(tint)).astype(np.uint8)
    return np.array(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def frame_of(folder):
    """Class folders as a DataFrame."""
    paths = sorted(folder.glob("*/*.png"))
    return pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})


def pictures(count, side=32, seed=0):
    """A uint8 batch (count, 3, side, side)."""
    rng = np.random.default_rng(seed)
    batch = np.stack([picture(rng, side) for _ in range(count)])
    return torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous()


def write_classes(folder, classes, count, seed=0, side=32):
    """Class folders that can be learnt: a class's last letter picks its tint."""
    rng = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        tint = 30 * np.eye(3)[ord(name[-1]) % 3]
        for index in range(count):
            Image.fromarray(picture(rng, side, tint)).save(folder / name / f"{index}.png")
    return folder


def random_weights(name):
    """With BatchNorm set to pass pictures at unit scale, so that the features are of some use."""
    torch.manual_seed(0)
    model = timm.create_model(name)
    for norm in batchnorms(model):
        norm.momentum = 1
        norm.weight.data.clamp_(min=0.2)
    if batchnorms(model):
        model((pictures(32) - 115.0) / 58)
    return model.state_dict()


def save_random_weights(name, path):
    save_file(random_weights(name), path)


def load_encoder(name, weights, size=32, precision="fp32"):
    pretrained = fetch_backbone(BackboneSource(name=name, weights=str(weights)), size)
    encoder = Encoder(pretrained.backbone, precision)
    encoder.body.load_state_dict(load_file(pretrained.weights))
    return encoder


def tiny_sweep(root, backbone="test_resnet", **changes):
    """A tiny sweep on the `data` fixture. A mapping in `changes` is merged into its section."""
    sweep = {
        "backbone": {"name": backbone, "weights": f"{backbone}.safetensors"},
        "image_size": 32,
        "data": {
            "root": str(root),
            "train": "train",
            "test": "test",
            "validation": 0.15,
            "corruptions": None,
        },
        "grid": {"protocols": ["LP", "FT", "LP+FT"], "seeds": [0]},
        "search": {"widen": 0},
        "anomaly": {"false_alarms": 0.1},
        "lp": {"epochs": 10, "init": "random", "lr": 0.03, "views": 2},
        "ft": {"epochs": 2, "lr": 0.001, "batch_size": 16, "batchnorm": "frozen"},
    }
    for key, value in changes.items():
        sweep[key] = sweep.get(key, {}) | value if isinstance(value, dict) else value
    return sweep


def write_sweep(path, root, backbone="test_resnet", **changes):
    path.write_text(yaml.safe_dump(tiny_sweep(root, backbone, **changes)))
    return path


def cli(*arguments, status=0):
    """Run a command that starts no Ray in this process, and check its exit status."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments):
    """Return the error message of a command that refuses its input."""
    return cli(*arguments, status=2).stderr


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def process(*line, status=0, **options):
    """Run a program to its end, and check its exit status."""
    line = list(map(str, line))
    finished = subprocess.run(line, capture_output=True, text=True, timeout=900, **options)
    assert finished.returncode == status, finished.stdout[-3000:] + finished.stderr[-3000:]
    return finished


def command(*arguments, **options):
    """Run a command in a process of its own, as one that starts Ray must be."""
    return process(*ADAPTSWEEP, *arguments, **options)


class LocalDriver(Driver):
    """The real driver, but its steps run in this process. Ray takes most of a tiny sweep's time.

    It stops once `until(schedule)` holds. Unless it should `report`, it writes only the tables.
    """

    def __init__(self, ingest, out, report, until, observer):
        super().__init__(ingest, Location(str(out)), observer, Budget())
        self.report, self.until, self.steps_run = report, until, []
        self.workspace = cpu_workspace(self.store, out.with_suffix(".scratch"))

    def _work(self, address):
        self._store_inputs()
        while not self.until(self.schedule) and (step := self.schedule.start()):
            self.schedule.finish(run_step(step, self.workspace, "here", 60))
            self.steps_run.append(step)

    def _publish(self):
        return super()._publish() if self.report else self._write_results()


def run_here(file, out, overrides=(), report=False, until=lambda schedule: False, said=None):
    """Run a sweep without Ray, and return the steps that it had to do.

    The list `said` gains its notes and warnings.
    """
    observer = Observer()
    if said is not None:
        observer.note = observer.warn = said.append
    driver = LocalDriver(
        Ingest(sweep_from(file, overrides, observer.note)), out, report, until, observer
    )
    driver.run(None)
    return driver.steps_run


def planned(file, out, overrides=()):
    """Return (ingest, store, schedule) of a sweep that has stored its inputs and run no step."""
    ingest = Ingest(sweep_from(file, overrides, Observer().note))
    driver = LocalDriver(ingest, out, False, lambda schedule: True, Observer())
    driver.run(None)
    return driver.ingest, driver.store, driver.schedule


def shared_folder(tmp_path_factory, name, fill):
    """Return a folder that `fill` writes only once, however many processes run the tests."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / name
    with FileLock(f"{folder}.lock"):
        if not (filled := Path(f"{folder}.filled")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            filled.touch()
    return folder


def start_training(schedule):
    """The first model's step. Those before it are passed off as done."""
    while not isinstance(step := schedule.start(), ModelStep):
        schedule.finish(Record(key=step.key, status="diverged"))
    return step


@contextmanager
def counting_images():
    """Gives a list that gains the size of each batch that a test ResNet takes, by torch's hook."""
    batches = []

    def count(module, inputs):
        if isinstance(module, timm.models.ResNet):
            batches.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        yield batches


def table(out, name):
    return pd.read_parquet(out / f"{name}.parquet")


def untimed(out, name="results"):
    """Return a table without the columns that differ from one run to the next."""
    return table(out, name).drop(columns=["train_seconds", "latency_ms"], errors="ignore")


def cpu_workspace(store, scratch):
    return Workspace(store, scratch, torch.device("cpu"))


def stored_runs(out):
    """Return the output's runs of its last seed, by protocol."""
    runs = StoredSweep(Output(str(out))).schedule.graph.runs
    return {str(run.protocol): run for run in runs}


def stored_test_predictions(out, protocol):
    """Return (paths, predictions) of a run's test images, in the same order."""
    paths = list(table(out, "splits").query("split == 'test'").path)
    return paths, Output(str(out)).image_predictions(stored_runs(out)[protocol].evaluation, 1)


def write_sites(path, folder):
    """A table of class folders, whose images are from two sites by turns."""
    frame = frame_of(folder)
    frame.assign(subgroup=np.resize(["north", "south"], len(frame))).to_csv(path, index=False)
    return str(path)


class Tape:
    """A checkpoint in memory, which starts with `state` and keeps all that is saved."""

    def __init__(self, state=None):
        self.load, self.due, self.saved = lambda: state, lambda: True, []
        self.save, self.report = self.saved.append, lambda *_: None


def wait_for(condition, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
