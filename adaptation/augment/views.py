"""The features of augmented training images, which an augmented probe trains on."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adaptation.augment.augmentations import Augmentation
from adaptation.devices import to_device
from adaptation.models.network import Encoder
from adaptation.seeding import generator
from adaptation.training.loop import Examples, batches


class ViewCache:
    """Serves the features and soft targets of augmented training images, one view for each epoch.

    A view is one augmented pass over the training set, and depends only on the seed, the
    augmentation and its index. It is computed when first needed, and saved in `folder` if a later
    epoch will use it again.
    """

    def __init__(
        self,
        encoder: Encoder,
        images: Examples,
        augmentation: Augmentation,
        *,
        views: int,
        epochs: int,
        seed: int,
        folder: Path,
    ) -> None:
        self.encoder, self.augmentation = encoder, augmentation
        self.images = images.resident(encoder.device)
        self.views, self.epochs, self.seed, self.folder = views, epochs, seed, folder
        self.index: int | None = None
        self.features = torch.empty(len(images), encoder.backbone.features, device=encoder.device)
        self.targets = torch.empty(len(images), images.classes, device=encoder.device)

    def batch(self, epoch: int, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        if self.index != epoch % self.views:
            self._turn_to(epoch)
        index = to_device(rows, self.encoder.device)
        return self.features[index], self.targets[index]

    def _turn_to(self, epoch: int) -> None:
        self.index = epoch % self.views
        file = self.folder / f"view-{self.index}.pt"
        if file.exists():
            features, targets = torch.load(file, mmap=True, weights_only=True)
            self.features.copy_(features)
            self.targets.copy_(targets)
            return
        rng = generator(self.seed, "view", self.index)
        order = rng.permutation(len(self.images))  # New partners for mixing in each view.
        for part in batches(len(order), 256):
            batch = self.images.batch(order[part], self.encoder.device)
            images, self.targets[part] = self.augmentation(*batch, rng)
            self.features[part] = self.encoder.extract(images)
        if epoch + self.views < self.epochs:
            torch.save((self.features.cpu(), self.targets.cpu()), file)
