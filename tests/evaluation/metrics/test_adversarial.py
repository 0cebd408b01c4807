import numpy as np
import pytest
import torch
from torch import nn

from evaluation.metrics.adversarial import attack, withstands
from tests.support import pictures


class Linear(nn.Linear):
    def forward(self, images):
        return super().forward((images.float().flatten(1) - 95) / 255)


@pytest.fixture
def model(device):
    torch.manual_seed(0)
    return Linear(3 * 8 * 8, 2).to(device)


def test_radius_zero_gives_clean_accuracy(model, device):
    images, labels = pictures(100, 8), torch.arange(100) % 2
    clean = model(images.to(device)).argmax(dim=1).cpu() == labels
    assert np.array_equal(withstands(model, images, labels, radius=0, steps=3), clean)


def test_the_attack_stays_within_the_radius_and_the_pixel_range(model, device):
    images = ((pictures(20, 8) > 95) * 255).to(device)
    attacked = attack(model, images, model(images).argmax(dim=1), 3, 5, np.random.default_rng(0))
    assert (attacked - images).abs().max() == 3
    assert attacked.min() >= 0
    assert attacked.max() <= 255


def test_the_attack_finds_the_exact_robust_accuracy_of_a_linear_model(model, device):
    images = pictures(200, 8).clamp(10, 245)
    logits = model(images.to(device)).detach().cpu()
    reach = 2 / 255 * (model.weight[0] - model.weight[1]).abs().sum().item()
    exact = (logits[:, 0] - logits[:, 1]).abs() > reach
    assert 0.1 < exact.float().mean() < 0.9
    assert np.array_equal(withstands(model, images, logits.argmax(dim=1), 2, 10), exact)
