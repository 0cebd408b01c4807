"""The plain script: one independent Ray Tune trial for each protocol, in float32.

python -m benchmarks.baseline OUT

It takes its images, epochs and rates from a finished sweep, and prints its accuracies.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from orchestrator.execution.ray.connection import connected

PER_IMAGE = {
    "augmix": lambda side: v2.AugMix(all_ops=False),
    "autoaug": lambda side: v2.AutoAugment(),
    "randaug": lambda side: v2.RandAugment(),
    "cropflip": lambda n: v2.Compose([v2.RandomCrop(n, n // 8), v2.RandomHorizontalFlip()]),
    "cutout": lambda side: v2.Compose([v2.ToImage(), v2.RandomErasing(1, (0.25, 0.25), (1, 1))]),
}
PER_BATCH = {"mixup": v2.MixUp, "cutmix": v2.CutMix}


class Pictures(Dataset):
    def __init__(self, images, labels, backbone, augmentation=None):
        self.images, self.labels = images, labels
        augment = [PER_IMAGE[augmentation](images.shape[1])] if augmentation in PER_IMAGE else []
        self.transform = v2.Compose(
            [
                *augment,
                v2.Resize(backbone["image_size"]),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(backbone["mean"], backbone["std"]),
            ]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def vat_loss(head, features):
    clean, radius = head(features).detach().softmax(1), 0.1 * features.norm(dim=1).mean()

    def divergence(step):
        return functional.kl_div(head(features + step).log_softmax(1), clean, reduction="batchmean")

    start = (0.01 * functional.normalize(torch.randn_like(features))).requires_grad_()
    (gradient,) = torch.autograd.grad(divergence(start), start)
    return divergence(radius * functional.normalize(gradient))


def train(body, head, data, settings, augmentation, frozen, workers=0):
    loader = DataLoader(data, settings["batch_size"], shuffle=True, num_workers=workers)
    parameters = [*head.parameters(), *([] if frozen else body.parameters())]
    optimizer = torch.optim.SGD(parameters, settings["lr"][0], momentum=0.9, nesterov=True)
    steps = settings["epochs"] * len(loader)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(settings["epochs"]):
        for images, labels in loader:
            if augmentation in PER_BATCH:
                images, labels = PER_BATCH[augmentation](num_classes=len(head.bias))(images, labels)
            with torch.set_grad_enabled(not frozen):
                features = body(images.to(head.bias.device))
            loss = functional.cross_entropy(head(features), labels.to(head.bias.device))
            if augmentation == "vat":
                loss = loss + vat_loss(head, features)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()


def trial(config, out):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    run, setup = config["run"], json.loads((out / "sweep.json").read_text())

    def pictures(named, augmentation=None):
        (folder,) = out.glob(f"store/steps/{named['key']}.*")
        arrays = np.load(folder / "images.npy"), np.load(folder / "labels.npy")
        return Pictures(*arrays, setup["backbone"], augmentation)

    body = timm.create_model(setup["backbone"]["architecture"], num_classes=0).eval()
    body.load_state_dict(load_file(next(out.glob("store/steps/weights-*/*"))))
    head = torch.nn.Linear(body.num_features, len(setup["classes"]))
    for stage in run["base"].lower().split("+"):
        added, settings = run[f"{stage}_augmentation"], setup["sweep"][stage]
        train(body, head, pictures(setup["sets"][0], added), settings, added, frozen=stage == "lp")
    accuracies = {}
    with torch.no_grad():
        for named in setup["sets"][1:]:
            right = [head(body(x)).argmax(1) == y for x, y in DataLoader(pictures(named), 256)]
            accuracies[named["name"]] = torch.cat(right).float().mean().item()
    return accuracies


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    runs = pd.read_parquet(out / "results.parquet").query("seed == 0").to_dict("records")
    with connected(None) as connection:
        from ray import tune

        tuner = tune.Tuner(
            tune.with_parameters(trial, out=out),
            param_space={"run": tune.grid_search(runs)},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda t: t.trial_id
            ),
            run_config=tune.RunConfig(storage_path=str(connection.folder), verbose=0),
        )
        results = tuner.fit()
        assert not results.errors, results.errors[0]
        print(f"mean test accuracy {np.mean([each.metrics['test'] for each in results]):.3f}")
