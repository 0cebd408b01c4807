"""Fine-tuning the last blocks from the cached output of the frozen ones."""

from copy import deepcopy

import pytest
import torch

from adaptation.methods.ft import fine_tune
from adaptation.methods.last import TuneLast
from adaptation.models.network import Classifier, new_head
from adaptation.settings import Training
from adaptation.training.loop import Examples
from tests.support import load_encoder, pictures

IMAGES = Examples(pictures(30), torch.arange(30) % 3, 3)
SETTINGS = Training(epochs=3, batch_size=12, lr=0.01)


def weights_of(model):
    return torch.cat([tensor.detach().flatten() for tensor in model.parameters()])


def tuned(model, cache):
    """Return the weights after training, and how many images the first layer has seen."""
    model, seen = deepcopy(model), []
    first = next(each for each in model.modules() if isinstance(each, torch.nn.Conv2d))

    class Counting(type(first)):
        def forward(self, inputs):
            seen.append(len(inputs))
            return super().forward(inputs)

    first.__class__ = Counting
    step = TuneLast(None, None, None, SETTINGS, "frozen", 0, blocks=1)
    with step.trainable(model) as trained:
        fine_tune(model, IMAGES, SETTINGS, seed=0, batchnorm="train", trained=trained, cache=cache)
    return weights_of(model), sum(seen)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_it_gives_the_same_model_from_one_pass_through_the_frozen_blocks(data, tmp_path, name):
    encoder = load_encoder(name, data / f"{name}.safetensors")
    model = Classifier(encoder, new_head(encoder.backbone.features, 3, seed=0))
    (expected, every_epoch), (found, once) = tuned(model, None), tuned(model, tmp_path)
    assert (expected - weights_of(model)).abs().max() > 1e-3
    assert torch.allclose(found, expected, atol=1e-5)
    assert (every_epoch, once < 2 * len(IMAGES)) == (3 * len(IMAGES), True)
