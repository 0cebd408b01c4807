"""The sweep that `init` writes, beside what a user might write instead.

python -m benchmarks.rivals all TRAIN OOD...

Each is a folder of class folders. scikit-learn goes first: a logistic regression on DINOv2-S
features at the sweep's size. The sweep then gets five times its time as a budget, and so does
fastai's `fine_tune`, which needs the extra `benchmarks`. `sweep` in place of `all` leaves that out.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

mode, *folders = sys.argv[1:]


def files(folder):
    return sorted(Path(folder).glob("*/*"))


def scikit_learn(size, train, *shifted):
    import timm
    import torch
    from sklearn.linear_model import LogisticRegression
    from torchvision.datasets import ImageFolder

    name, size = "vit_small_patch14_dinov2.lvd142m", int(size)
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=size).eval()
    transform = timm.data.create_transform(size, crop_pct=1.0, interpolation="bicubic")

    @torch.no_grad()
    def features(folder):
        images = ImageFolder(folder, transform)
        batches = [model(batch) for batch, _ in torch.utils.data.DataLoader(images, 64)]
        return torch.cat(batches).numpy(), np.array(images.classes)[images.targets]

    probe = LogisticRegression(max_iter=1000).fit(*features(train))
    print(np.mean([probe.score(*features(folder)) for folder in shifted]))


def fastai(size, seconds, train, *shifted):
    from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, set_seed, vision_learner

    def learner():
        set_seed(0)
        options = {"item_tfms": Resize(int(size)), "batch_tfms": aug_transforms(), "num_workers": 0}
        loaders = ImageDataLoaders.from_folder(train, valid_pct=0.15, seed=0, **options)
        return vision_learner(loaders, "convnext_tiny.fb_in22k", path=tempfile.gettempdir())

    trial, began = learner(), time.perf_counter()
    trial.unfreeze()
    for _ in range(2):
        images, labels = trial.dls.one_batch()
        trial.loss_func(trial.model(images), labels).backward()
    epoch = (time.perf_counter() - began) / 2 * len(trial.dls.train)
    learn, scores = learner(), []
    with learn.no_bar(), learn.no_logging():
        learn.fine_tune(max(round(float(seconds) / epoch) - 2, 1))
        for folder in shifted:
            guesses = learn.get_preds(dl=learn.dls.test_dl(files(folder)))[0].argmax(dim=1)
            truths = [file.parent.name for file in files(folder)]
            scores.append(np.mean(np.array(learn.dls.vocab)[guesses] == truths))
    print(np.mean(scores))


def timed(*line):
    began = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", *map(str, line)], text=True)
    return printed, time.perf_counter() - began


def rival(name, *arguments):
    printed, seconds = timed(__spec__.name, name, *arguments, *folders)
    print(f"{name}: OOD accuracy {float(printed.split()[-1]):.3f} in {seconds:.0f} s", flush=True)
    return seconds


def compare(train, *shifted):
    import adaptsweep
    from orchestrator.inputs.ingest import Ingest
    from orchestrator.spec.reader import read_sweep

    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder) / "sweep.yaml", Path(folder) / "out"
        timed("orchestrator", "init", train, "--to", file)
        ood = f"--set=data.ood={json.dumps([str(Path(each).absolute()) for each in shifted])}"
        timed("orchestrator", "check", file, "--out", out, ood)  # Fetches the weights.
        sweep = Ingest(read_sweep(file)).sweep
        budget = 5 * rival("scikit_learn", sweep.backbones[-1].image_size)
        printed, seconds = timed(
            "orchestrator", "run", file, "--out", out, ood, f"--budget={budget}s"
        )
        advice = (results := adaptsweep.load(out)).recommend()
    runs = results.runs.set_index(["backbone", "protocol"]).sort_index()
    accuracy = runs.ood_accuracy[advice.backbone, advice.protocol].mean()
    print(f"{printed}\nadaptsweep: OOD accuracy {accuracy:.3f} in {seconds:.0f} s of {budget:.0f}")
    if mode == "all":
        rival("fastai", sweep.backbones[1].image_size, budget)


{"scikit_learn": scikit_learn, "fastai": fastai}.get(mode, compare)(*folders)
