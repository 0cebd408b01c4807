"""Bringing weights and images into the store. Only the driver needs to see the user's files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from adaptation.data.catalogue import cifar10c
from adaptation.data.classes import match_classes
from adaptation.data.listing import Listing
from adaptation.errors import located
from adaptation.keys import Step
from adaptation.models.pretrained import fetch_backbone
from adaptation.steps import Images, ImageSet, Weights
from evaluation.corruptions import CORRUPTIONS
from evaluation.corruptions.sampling import CELLS
from evaluation.synthetic_anomalies import SYNTHETIC, synthesise
from orchestrator.inputs.image_sets import Part, Survey, take_survey
from orchestrator.planning.graph import Inputs
from orchestrator.planning.steps import Corrupted, Noise, Sampled, Suite
from orchestrator.spec.sweep import Sweep
from orchestrator.store.attempt import Attempt
from orchestrator.store.records import Record
from orchestrator.store.store import Store

GENERATED_CORRUPTIONS = 200
SYNTHETIC_ANOMALIES = 1000


@dataclass
class Ingest:
    """A sweep's inputs as steps, and the means to write each of them."""

    survey: Survey
    inputs: Inputs = field(init=False)
    _writers: dict[str, Callable[[Attempt], None]] = field(default_factory=dict)

    @classmethod
    def prepare(cls, sweep: Sweep) -> "Ingest":
        """Download, list and check everything. Nothing is stored yet."""
        with located("backbone"):
            pretrained = fetch_backbone(sweep.backbone, sweep.image_size)
        ingest = cls(survey := take_survey(sweep.data, pretrained.backbone.image_size))
        weights = Weights(pretrained.backbone)
        ingest._writers[weights.key] = lambda attempt: attempt.write(
            "backbone.safetensors", [pretrained.weights.read_bytes()]
        )
        validation = ingest._images(survey.validation)
        sets: list[tuple[Suite, str, ImageSet]] = [
            ("validation", "validation", validation),
            ("id", "test", ingest._images(survey.test)),
        ]
        sets += [("ood", part.name, ingest._images(part)) for part in survey.ood]
        with located("data.corruptions"):
            sets += [("corruption", *named) for named in ingest._corruptions(sweep).items()]
        sets += [("anomaly", *named) for named in ingest._anomalies(sweep).items()]
        attacked = None
        if sweep.adversarial:
            attacked = ingest._images(survey.test.limited(sweep.adversarial.limit, sweep.data.seed))
        train = ingest._images(survey.train)
        ingest.inputs = Inputs(weights, train, validation, tuple(sets), attacked)
        return ingest

    def write(self, step: Step, store: Store) -> Record:
        with Attempt(store, step) as attempt:
            self._writers[step.key](attempt)
            return attempt.commit(status="complete")

    def _images(self, part: Part) -> Images:
        self._writers[part.step.key] = partial(_write_part, part)
        return part.step

    def _corruptions(self, sweep: Sweep) -> dict[str, ImageSet]:
        settings, test = sweep.data.corruptions, self.survey.test
        if settings is None:
            return {}
        if settings.samples:
            count = min(settings.samples, len(CELLS) * len(test.listing))
            return {"corrupted": Sampled(self._images(test), count, sweep.data.seed)}
        if settings.dataset is None:
            limit = settings.limit or GENERATED_CORRUPTIONS
            clean = self._images(test.limited(limit, sweep.data.seed))
            return {name: Corrupted(clean, name) for name in CORRUPTIONS}
        listings: dict[str, Listing] = {
            name: match_classes(cifar10c(name, settings.limit), test.classes)
            for name in CORRUPTIONS
        }
        return {
            name: self._images(Part(name, listing, test.side, test.classes))
            for name, listing in listings.items()
        }

    def _anomalies(self, sweep: Sweep) -> dict[str, ImageSet]:
        sets: dict[str, ImageSet] = {p.name: self._images(p) for p in self.survey.anomalies}
        for source in sweep.data.anomalies:
            if source.dataset in SYNTHETIC:
                count = source.limit or SYNTHETIC_ANOMALIES
                sets[source.title] = noise = Noise(source.dataset, count, self.survey.test.side)
                self._writers[noise.key] = partial(_write_noise, noise)
        return {source.title: sets[source.title] for source in sweep.data.anomalies}


def _unit_numbers(units: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(units, dtype=object))


def _write_part(part: Part, attempt: Attempt) -> None:
    units = _unit_numbers(part.listing.table.unit.tolist())
    attempt.write_images(part.listing.decoded(part.side), part.labels, units)


def _write_noise(noise: Noise, attempt: Attempt) -> None:
    units = _unit_numbers([f"{noise.name}/{row}" for row in range(noise.count)])
    pixels = synthesise(noise.name, noise.count, noise.side)
    attempt.write_images(pixels, np.full(noise.count, -1), units)
