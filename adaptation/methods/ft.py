"""Fine-tuning: training the encoder and the head together."""

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from adaptation.augment.augmentations import Augmentation
from adaptation.models.network import Classifier, batchnorms
from adaptation.settings import BatchNorm, Training
from adaptation.training.loop import Checkpoint, Examples, History, train


def fine_tune(
    model: Classifier,
    images: Examples,
    settings: Training,
    *,
    seed: int,
    batchnorm: BatchNorm | None = None,
    augmentation: Augmentation | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train `model` in place. Frozen BatchNorm keeps its statistics but learns scale and shift."""
    device = model.encoder.device
    images = images.resident(device)
    model.train()
    for module in batchnorms(model):
        module.train(batchnorm != "frozen")

    def loss(epoch: int, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        inputs, targets = images.batch(rows, device)
        if augmentation:
            inputs, targets = augmentation(inputs, targets, rng)
        return cross_entropy(model(inputs), targets)

    return train(model, loss, len(images), settings, seed=seed, stage="ft", checkpoint=checkpoint)
