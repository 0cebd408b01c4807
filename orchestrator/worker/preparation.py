"""The steps that come before any training: the hardware, corrupted sets and features."""

from importlib.metadata import version

import numpy as np
import torch

from adaptation.devices import device_name, fastest_precision
from adaptation.machine import usable_cpus
from adaptation.steps import Features
from evaluation.corruptions import SEVERITIES, corrupt
from evaluation.corruptions.sampling import assign_corruptions, corrupt_samples, corruptions_by_id
from orchestrator.planning.generated_sets import Corrupted, CorruptedShard, Sampled
from orchestrator.planning.steps import Hardware
from orchestrator.worker.context import CHUNK, Result, StepContext


def describe_hardware(step: Hardware, context: StepContext) -> Result:
    device = context.workspace.device
    return {
        "precision": fastest_precision(device),
        "device": device_name(device),
        "cores": usable_cpus(),
        "threads": torch.get_num_threads(),
        "torch": version("torch"),
    }


def corrupt_images(step: Corrupted, context: StepContext) -> Result:
    images = context.workspace.images(step.clean).pixels()
    labels, units = (context.workspace.array(step.clean, name) for name in ("labels", "units"))
    pixels = (corrupt(images, step.name, severity) for severity in SEVERITIES)
    context.attempt.write_images(pixels, *(np.tile(a, len(SEVERITIES)) for a in (labels, units)))
    return {}


def sample_corruptions(step: Sampled, context: StepContext) -> Result:
    images = context.workspace.images(step.clean)
    labels, units = (context.workspace.array(step.clean, name) for name in ("labels", "units"))
    samples = assign_corruptions(len(images), step.count, step.seed)
    rows = samples.image.to_numpy()
    context.attempt.write_images(corrupt_samples(images.pixels, samples), labels[rows], units[rows])
    context.attempt.write_table("samples", samples)
    return {}


def corrupt_shard(step: CorruptedShard, context: StepContext) -> Result:
    images = context.workspace.images(step.clean)
    samples = corruptions_by_id(context.workspace.array(step.clean, "ids"), step.rate, step.seed)
    context.attempt.write_array("images", len(samples), corrupt_samples(images.pixels, samples))
    context.attempt.write_arrays(ids=samples.id.to_numpy())
    return {}


def extract_features(step: Features, context: StepContext) -> Result:
    encoder = context.workspace.encoder(step.network).frozen()
    images = context.workspace.images(step.images)
    parts = (encoder.extract(chunk).cpu().numpy() for chunk in images.split(CHUNK))
    context.attempt.write_array("features", len(images), parts)
    return {}
