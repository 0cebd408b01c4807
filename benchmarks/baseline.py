"""The plain script: one independent Ray Tune trial for each protocol, in float32.

python -m benchmarks.baseline OUT

It takes its images, epochs and rates from a finished sweep, and prints its mean test accuracy. With
CUDA, four trials share the GPU, and each has a quarter of the cores for its DataLoader.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch.nn import functional
from torch.utils.data import ConcatDataset, DataLoader, Dataset, RandomSampler
from torchvision.transforms import v2

from orchestrator.execution.ray.connection import connected
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep

CUDA = torch.cuda.is_available()
DEVICE, LOADERS = ("cuda", os.cpu_count() // 4) if CUDA else ("cpu", 0)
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


def train(body, head, data, settings, augmentation, frozen, workers=LOADERS):
    # One pass over all the epochs, so that even a small set keeps the loader's workers busy.
    sampler = RandomSampler(data, num_samples=settings["epochs"] * len(data))
    options = {"sampler": sampler, "num_workers": workers, "pin_memory": CUDA}
    loader = DataLoader(data, min(settings["batch_size"], len(data)), **options)
    parameters = [*head.parameters(), *([] if frozen else body.parameters())]
    optimizer = torch.optim.SGD(parameters, settings["lr"][0], momentum=0.9, nesterov=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(loader))
    for images, labels in loader:
        images, labels = (each.to(DEVICE, non_blocking=True) for each in (images, labels))
        if augmentation in PER_BATCH:
            images, labels = PER_BATCH[augmentation](num_classes=len(head.bias))(images, labels)
        with torch.set_grad_enabled(not frozen):
            features = body(images)
        loss = functional.cross_entropy(head(features), labels)
        if augmentation == "vat":
            loss = loss + vat_loss(head, features)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def trial(config, setup, weights, sets):
    """`sets` has the pixels and labels of the training set, and then of each one to evaluate on."""
    from torch.backends import cudnn  # Ray could not pickle it.

    torch.set_num_threads(1)
    torch.manual_seed(0)
    cudnn.benchmark = True
    run, backbone = config["run"], setup["backbone"]
    body = timm.create_model(backbone["architecture"], num_classes=0).eval().to(DEVICE)
    body.load_state_dict(weights)
    head = torch.nn.Linear(body.num_features, len(setup["classes"]), device=DEVICE)
    for stage in run["base"].lower().split("+"):
        added, settings = run[f"{stage}_augmentation"], setup["sweep"][stage]
        train(body, head, Pictures(*sets["train"], backbone, added), settings, added, stage == "lp")

    held_out = {name: Pictures(*own, backbone) for name, own in sets.items() if name != "train"}
    loader = DataLoader(ConcatDataset(held_out.values()), 256, num_workers=LOADERS, pin_memory=CUDA)
    with torch.no_grad():
        right = torch.cat([head(body(x.to(DEVICE))).argmax(1).cpu() == y for x, y in loader])
    parts = right.split([len(each) for each in held_out.values()])
    return {name: part.float().mean().item() for name, part in zip(held_out, parts, strict=True)}


def inputs_of(out):
    """Return the pretrained weights and the images of a finished sweep."""
    sweep = StoredSweep(Output(str(out)))
    run = sweep.schedule.graph.runs[0]
    model, scored = run.evaluation.model, run.evaluation.sets
    steps = {"train": model.train} | {f"{s.suite} {n}": s.images for n, s in enumerate(scored)}
    with sweep.workspace(torch.device("cpu")) as workspace:
        sets = {
            name: (workspace.images(step).pixels(), np.array(workspace.array(step, "labels")))
            for name, step in steps.items()
        }
        return {"weights": workspace.encoder(model.network).body.state_dict(), "sets": sets}


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    runs = pd.read_parquet(out / "results.parquet").query("seed == 0").to_dict("records")
    setup, inputs = json.loads((out / "sweep.json").read_text()), inputs_of(out)
    with connected(None) as connection:
        from ray import tune

        torch.save(inputs, file := connection.folder / "inputs.pt")
        tuner = tune.Tuner(
            tune.with_resources(
                lambda config: trial(config, setup, **torch.load(file, weights_only=False)),
                {"cpu": LOADERS, "gpu": 0.25} if CUDA else {"cpu": 1},
            ),
            param_space={"run": tune.grid_search(runs)},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda t: t.trial_id
            ),
            run_config=tune.RunConfig(storage_path=str(connection.folder), verbose=0),
        )
        results = tuner.fit()
        assert not results.errors, results.errors[0]
        print(f"mean test accuracy {np.mean([each.metrics['id 1'] for each in results]):.3f}")
