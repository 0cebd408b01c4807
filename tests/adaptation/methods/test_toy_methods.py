"""Two methods that only this file knows run through planning, search, Ray, tables and export."""

import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy

import adaptsweep
from adaptation.augment.augmentations import Augmentation
from adaptation.methods import METHODS
from adaptation.methods.method import Method
from adaptation.methods.model_step import ModelStep, TrainedModel
from adaptation.methods.protocols import Protocol
from adaptation.settings import AtLeastOne, Optimisation, Rates, Training
from adaptation.steps import Features, Images, Network
from adaptation.training.loop import train
from tests.support import cli_json, refusal, write_sweep


class Biases(Method, Optimisation):
    """Changes the backbone, takes augmentations, and keeps only what it trained."""

    name = "Bias"
    follows = ("LP",)
    insertion = "ft"
    searched: ClassVar = {"lr": float}

    epochs: int = 2
    batch_size: int = 16
    lr: Rates = (1e-3, 1e-2)

    def step(self, inputs, params):
        data = inputs.network, inputs.train, inputs.validation
        return TuneBiases(*data, inputs.previous, self.at(params["lr"]), inputs.augmentation)


@dataclass(frozen=True, eq=False)
class TuneBiases(ModelStep):
    kind = "biases"
    changes_backbone = True

    network: Network
    train: Images
    validation: Images
    start: ModelStep
    training: Training
    augmentation: Augmentation | None

    def fit(self, workspace, checkpoint):
        model = self.start.restore_classifier(workspace).eval()
        images = workspace.examples(self.train)
        trained = TrainedModel(model.head, model.encoder)

        def batch(epoch, rows, rng):
            plain = images.batch(rows, workspace.device)
            return self.augmentation(*plain, rng) if self.augmentation else plain

        def loss(inputs, targets):
            return cross_entropy(model(inputs), targets)

        options = {"seed": 0, "stage": "bias", "checkpoint": checkpoint}
        module = self.module_to_store(trained)
        return trained, train(module, batch, loss, len(images), self.training, **options)

    def module_to_store(self, trained):
        biases = [p for name, p in trained.encoder.named_parameters() if name.endswith("bias")]
        return nn.ParameterList([*biases, *trained.head.parameters()])


class Shrinking(Method):
    """Changes only the head, of whatever came before, and searches something that is no rate."""

    name = "Shrink"
    follows = ("LP", "FT", "Bias")
    searched: ClassVar = {"factor": float}

    factor: AtLeastOne[float] = (0.5, 1.0)

    def step(self, inputs, params):
        start = inputs.previous
        return Shrink(inputs.network, inputs.train, start.validation, start, params["factor"])


@dataclass(frozen=True, eq=False)
class Shrink(ModelStep):
    kind = "shrink"

    network: Network
    train: Images
    validation: Images | Features
    start: ModelStep
    factor: float

    @property
    def changes_backbone(self):
        return self.start.changes_backbone

    def fit(self, workspace, checkpoint):
        trained = self.start.restore(workspace)
        for parameter in trained.head.parameters():
            parameter.data *= self.factor
        return trained, []

    def module_to_store(self, trained):
        return trained.head

    def restore(self, workspace):
        trained = self.start.restore(workspace)
        workspace.load(self, into=trained.head)
        return trained


PROTOCOLS = ["LP", "LP+Bias", "LP+Shrink", "LP+Bias+Shrink"]
AUGMENTED = ["LP+(Bias+mixup)", "LP+(Bias+mixup)+Shrink"]


@pytest.fixture(scope="module", autouse=True)
def _known():
    with pytest.MonkeyPatch.context() as patch:
        for method in (Biases, Shrinking):
            patch.setitem(METHODS, method.name, method)
        yield


@pytest.fixture(scope="module")
def file(data, tmp_path_factory):
    grid = {
        "protocols": PROTOCOLS,
        "augmentations": ["mixup"],
        "insertion": ["ft"],
        "include": ["WiSE(LP+Bias)"],
    }
    path = tmp_path_factory.mktemp("toy") / "toy.yaml"
    return write_sweep(path, data, grid=grid, shrink={"factor": [0.01, 0.02, 0.04]})


@pytest.fixture(scope="module")
def results(file):
    return adaptsweep.run(file, file.with_name("out"))


def test_they_are_planned(file):
    plan = cli_json("plan", file)
    assert plan["protocols"] == [*PROTOCOLS, *AUGMENTED, "WiSE(LP+Bias)"]
    assert plan["search"]["LP+Bias+Shrink"] == {"factor": [0.01, 0.02, 0.04]}
    assert 'Did you mean "factor"' in refusal("plan", file, "--set", "shrink.factors=1")


@pytest.mark.parametrize(
    ("name", "cause"), [("Bias", "not a protocol"), ("LP+(Shrink+mixup)", "takes no augmentation")]
)
def test_the_notation_holds_them_to_their_places(name, cause):
    with pytest.raises(adaptsweep.InputError, match=cause):
        Protocol.parse(name)


def test_they_are_searched_and_get_columns(results, file):
    runs, search = results.runs.set_index("protocol"), results.search
    assert set(runs.status) == {"complete"}
    assert runs.id_accuracy.notna().all()
    tried = {"LP+Bias": 2, "LP+Shrink": 3, "LP+Bias+Shrink": 3}
    assert search.base.value_counts().to_dict() == tried
    chosen = search[search.chosen].set_index("base")
    assert runs.bias_lr["LP+(Bias+mixup)+Shrink"] == chosen.lr["LP+Bias"]
    assert runs.shrink_key["LP+Shrink"] == chosen.key["LP+Shrink"]
    assert runs.shrink_factor["LP+Shrink"] == 0.04  # The least shrinking loses the least.
    assert runs.bias_augmentation["LP+(Bias+mixup)"] == "mixup"
    assert runs.cka_id["LP+Shrink"] == 1 > runs.cka_id["LP+Bias"] == runs.cka_id["LP+Bias+Shrink"]
    page = file.with_name("out").joinpath("report.html").read_text()
    assert re.search(r"LP\+Shrink chose 0.04.*shrink.factor", page)


@pytest.mark.parametrize("protocol", ["LP+Shrink", "LP+(Bias+mixup)+Shrink", "WiSE(LP+Bias)"])
def test_an_export_gives_its_runs_accuracy(results, protocol, tmp_path):
    model = adaptsweep.load_model(results.export(protocol, tmp_path))
    test = results.splits.query("split == 'test'")
    right = model.predict(test.path).label.to_numpy() == test.label.to_numpy()
    assert np.mean(right) == results.runs.set_index("protocol").id_accuracy[protocol]


def test_the_store_keeps_what_each_trained_and_export_puts_it_together(results, file, tmp_path):
    folders = (results.export(name, tmp_path / name) for name in ("LP", "LP+Bias+Shrink"))
    probed, tuned = (load_file(folder / "model.safetensors") for folder in folders)
    moved = {name for name in probed if not torch.equal(probed[name], tuned[name])}
    assert "bn1.bias" in moved
    assert {n for n in moved if not n.endswith("bias")} == {"fc.weight"}
    kept = file.with_name("out").glob("store/steps/biases-*/*")
    assert 0 < max(each.stat().st_size for each in kept) < 20_000
