"""Training by CUDA graphs gives what training without them gives."""

import gc
import math
from copy import deepcopy
from functools import partial

import pytest
import torch

from adaptation.augment.augmentations import CutMix
from adaptation.methods.ft import fine_tune
from adaptation.methods.last import TuneLast
from adaptation.methods.lp import probe
from adaptation.models.network import Classifier, new_head
from adaptation.settings import Training, Vat
from adaptation.training import backpropagation
from adaptation.training.loop import Examples
from tests.support import Tape, load_encoder, pictures

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

IMAGES = Examples(pictures(41), torch.arange(41) % 3, 3)
SETTINGS = Training(epochs=6, batch_size=12, lr=1e-3, class_weights="balanced")  # Two batch sizes.


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """A list that gains an entry each time that torch replays a graph."""
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: calls.append(replay(g)))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return calls


@pytest.fixture
def gap(monkeypatch):
    """Returns how far apart a job leaves a model with graphs and without, as part of its change."""

    def measure(model, job):
        job(graphed := deepcopy(model))
        monkeypatch.setattr(backpropagation, "_FEWEST_STEPS", math.inf)
        job(eager := deepcopy(model))
        return (state(graphed) - state(eager)).norm() / (state(eager) - state(model)).norm()

    return measure


def state(model):
    return torch.cat([t.flatten() for t in model.state_dict().values() if t.is_floating_point()])


def classifier(data, name="test_resnet", precision="fp32"):
    encoder = load_encoder(name, data / f"{name}.safetensors", precision=precision)
    return Classifier(encoder, new_head(encoder.backbone.features, 3, seed=0)).cuda()


def tune(model, settings=SETTINGS, **options):
    return fine_tune(model, IMAGES, settings, seed=0, **options)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_fine_tuning_gives_the_same_model(data, gap, replays, name, precision, optimizer):
    settings = SETTINGS.model_copy(update={"optimizer": optimizer})
    job = partial(tune, settings=settings, batchnorm="train", augmentation=CutMix())
    assert gap(classifier(data, name, precision), job) < 1e-3
    assert len(replays) == 22


def test_the_last_blocks_train_alike_from_cached_outputs(data, gap, replays, tmp_path):
    def job(model):
        with TuneLast(None, None, None, SETTINGS, "frozen", 0, blocks=1).trainable(model) as part:
            tune(model, trained=part, cache=tmp_path)

    assert gap(classifier(data), job) < 1e-3
    assert replays


def test_a_probe_with_vat_draws_the_same_directions(gap, replays):
    features = Examples(torch.randn(41, 16), IMAGES.labels, 3)
    job = partial(probe, features=features, settings=SETTINGS.at(0.3), seed=0, vat=Vat(radius=0.5))
    assert gap(new_head(16, 3, seed=0).cuda(), job) < 1e-3
    assert replays


def test_training_with_dropout_resumes_to_the_same_model(data):
    model, tape = classifier(data), Tape()
    model.encoder.body.drop_rate = 0.2
    start, resumed = state(model), deepcopy(model)
    tune(model, checkpoint=tape)
    tune(resumed, checkpoint=Tape(tape.saved[9]))
    assert (state(resumed) - state(model)).norm() < 1e-3 * (state(model) - start).norm()


def test_a_model_that_waits_for_the_gpu_trains_without_a_graph(data, replays):
    model, means = classifier(data), []
    model.head.register_forward_hook(lambda *call: means.append(call[-1].mean().item()))
    tune(model)
    assert (len(means), replays) == (24, [])


def test_the_graphs_memory_is_freed_when_training_ends(data):
    def reserved_after_training():
        tune(model)
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    model = classifier(data)
    gc.collect()
    gc.disable()
    try:
        assert reserved_after_training() >= max(reserved_after_training() for _ in range(3))
    finally:
        gc.enable()
