"""Images a second in fine-tuning, view extraction and evaluation, beside the bare model.

python -m benchmarks.throughput

On one CPU core: ResNet-18 at 64 px, on images stored at 32 px. With CUDA: ResNet-50 at 224 px, also
on images stored at 224 px, too many to keep on the GPU; and with 1, 2 and 4 processes.
"""

import multiprocessing
import os
import tempfile
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional

from adaptation.augment.augmentations import Augmentations
from adaptation.augment.views import ViewCache
from adaptation.devices import fastest_precision
from adaptation.images.sharded import ShardedImages
from adaptation.methods.ft import fine_tune
from adaptation.models.network import Classifier, new_head
from adaptation.settings import Training
from adaptation.training.backpropagation import backpropagation
from adaptation.training.loop import Examples
from adaptation.training.optimizers import new_optimizer
from benchmarks import baseline
from benchmarks.timing import best_seconds
from tests.support import load_encoder, pictures, save_random_weights

CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if CUDA else "cpu")
NAME, SIZE, COUNT = ("resnet50", 224, 7168) if CUDA else ("resnet18", 64, 256)
STORED_SIZES = (32, 224) if CUDA else (32,)
SETTINGS = Training(epochs=1, batch_size=64, lr=1e-6)


def prepare(weights):
    torch.set_num_threads(1)
    encoder = load_encoder(NAME, weights, SIZE, fastest_precision(DEVICE))
    return Classifier(encoder, new_head(encoder.backbone.features, 10, 0)).to(DEVICE)


def stored(side):
    """Examples on the host, in shards as in the store."""
    shard = pictures(256, side).permute(0, 2, 3, 1).contiguous().numpy()
    images = ShardedImages([shard.copy() for _ in range(COUNT // 256)], np.arange(COUNT))
    return Examples(images, torch.arange(COUNT) % 10, 10)


def bare(model, training, graphed=False):
    """The same layout, precision and optimiser, on one resident batch that is ready to use."""
    body, size = model.encoder.body, 64 if training else model.encoder.batch_size
    batch = torch.randn(size, 3, SIZE, SIZE, device=DEVICE).to(memory_format=torch.channels_last)
    labels = torch.arange(size, device=DEVICE) % 10
    optimizer, steps = new_optimizer(model, SETTINGS), COUNT // size
    features = torch.autocast(DEVICE.type, torch.bfloat16, model.encoder.precision == "bf16")(
        body.forward
    )

    def loss(inputs):
        return functional.cross_entropy(model.head(features(inputs).float()), labels)

    def train():
        model.train()
        backpropagate = backpropagation(model, loss, steps if graphed else 0)
        for _ in range(steps):
            optimizer.zero_grad()
            backpropagate(batch)
            optimizer.step()

    @torch.no_grad()
    def infer():
        model.eval()
        for _ in range(steps):
            features(batch)

    return train if training else infer


def report(title, jobs):
    seconds = best_seconds(jobs, rounds=2 if CUDA else 3)
    print(title)
    for name, spent in seconds.items():
        print(f"  {name}: {COUNT / spent:,.0f} images/s, {seconds['bare'] / spent:.0%} of bare")


def share_gpu(weights, barrier, rates):
    job = partial(fine_tune, prepare(weights), stored(32), SETTINGS, seed=0)
    job()
    barrier.wait()
    began = time.perf_counter()
    job()
    rates.put(COUNT / (time.perf_counter() - began))


def fine_tuning(model, images):
    tune = partial(fine_tune, images=images, settings=SETTINGS, seed=0)
    jobs = {"bare": bare(model, training=True, graphed=True), "plain": partial(tune, model)}
    jobs |= {name: partial(tune, model, augmentation=each) for name, each in Augmentations()}
    body, head = timm.create_model(NAME, num_classes=0).to(DEVICE), deepcopy(model.head)
    body.load_state_dict(model.encoder.body.state_dict())
    pixels = images.inputs.pixels()
    data = baseline.Pictures(pixels, images.labels, model.encoder.backbone.model_dump(), "augmix")
    settings, workers = {"epochs": 1, "batch_size": 64, "lr": [1e-6]}, os.cpu_count() * CUDA
    jobs["DataLoader, float32, augmix"] = partial(
        baseline.train, body, head, data, settings, "augmix", False, workers
    )
    if CUDA:
        jobs["bare, without a CUDA graph"] = bare(model, training=True)
    return jobs


def inference(model, images, folder):
    frozen, augmix = model.encoder.frozen(), Augmentations().augmix
    views = partial(ViewCache, frozen, images, augmix, views=1, epochs=1, seed=0, folder=folder)
    return {
        "bare": bare(model, training=False),
        "evaluation": partial(frozen.extract, images.inputs),
        "augmix views": lambda: views().batch(0, np.arange(2)),
    }


def main(folder):
    save_random_weights(NAME, weights := folder / "weights.safetensors")
    model = prepare(weights)
    for side in STORED_SIZES:
        images = stored(side)
        report(f"Fine-tuning, stored at {side} px", fine_tuning(model, images))
        report(f"Inference, stored at {side} px", inference(model, images, folder))

    spawn = multiprocessing.get_context("spawn")
    for count in (1, 2, 4) if CUDA else ():
        rates = spawn.Queue()
        arguments = weights, spawn.Barrier(count), rates
        for _ in range(count):
            spawn.Process(target=share_gpu, args=arguments).start()
        print(f"{count} to a GPU: {sum(rates.get() for _ in range(count)):,.0f} images/s in all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
