"""The steps that come before any training: the hardware, corrupted sets and features."""

from importlib.metadata import version

import numpy as np
import torch

from adaptation.devices import device_name, fastest_precision
from adaptation.machine import usable_cpus
from adaptation.steps import Features
from evaluation.corruptions import SEVERITIES, corrupt
from evaluation.corruptions.sampling import corrupt_samples, deal
from orchestrator.planning.steps import Corrupted, Hardware, Sampled
from orchestrator.worker.job import CHUNK, Job, Result


def describe_hardware(step: Hardware, job: Job) -> Result:
    device = job.space.device
    return {
        "precision": fastest_precision(device),
        "device": device_name(device),
        "cores": usable_cpus(),
        "threads": torch.get_num_threads(),
        "torch": version("torch"),
    }


def corrupt_images(step: Corrupted, job: Job) -> Result:
    images, labels, units = (job.space.array(step.clean, n) for n in ("images", "labels", "units"))
    pixels = (corrupt(images, step.name, severity) for severity in SEVERITIES)
    job.attempt.write_images(pixels, *(np.tile(each, len(SEVERITIES)) for each in (labels, units)))
    return {}


def sample_corruptions(step: Sampled, job: Job) -> Result:
    images, labels, units = (job.space.array(step.clean, n) for n in ("images", "labels", "units"))
    samples = deal(len(images), step.count, step.seed)
    rows = samples.image.to_numpy()
    job.attempt.write_images(corrupt_samples(images, samples), labels[rows], units[rows])
    job.attempt.write_table("samples", samples)
    return {}


def extract_features(step: Features, job: Job) -> Result:
    encoder, images = job.space.encoder(step.network).frozen(), job.space.images(step.images)
    parts = (encoder.extract(chunk).cpu().numpy() for chunk in images.split(CHUNK))
    job.attempt.write_array("features", len(images), parts)
    return {}
