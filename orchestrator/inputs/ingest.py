"""Bringing weights and images into the store. Only the driver needs to see the user's files."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from adaptation.data.catalogue import cifar10c
from adaptation.data.classes import match_classes
from adaptation.data.listing import Listing
from adaptation.data.splits import Draws
from adaptation.data.spool import Spool
from adaptation.errors import InputError, located
from adaptation.keys import Step
from adaptation.models.pretrained import Pretrained, fetch_backbone
from adaptation.progress import counting
from adaptation.steps import Grouped, Halves, Images, ImageSet, Subgroups, Weights
from evaluation.corruptions import CORRUPTIONS
from evaluation.corruptions.sampling import CELLS
from evaluation.synthetic_anomalies import SYNTHETIC, synthesise
from orchestrator.inputs.audit import audit
from orchestrator.inputs.cells import halved, has_subgroups, thin_fit
from orchestrator.inputs.image_sets import Part, Survey, take_survey
from orchestrator.planning.decisions import Records
from orchestrator.planning.runs import Inputs
from orchestrator.planning.steps import Corrupted, Noise, Sampled, Suite
from orchestrator.spec.sweep import Sweep
from orchestrator.store.attempt import Attempt
from orchestrator.store.records import Record
from orchestrator.store.store import FORMAT, Store

GENERATED_CORRUPTIONS = 200
SYNTHETIC_ANOMALIES = 1000
_OLD_DRAWS = (
    "this output keeps the splits of adaptsweep 0.1.0, which favour the first classes by the "
    "alphabet where a small set cannot hold them all evenly. A new output favours none."
)


class Ingest:
    """A sweep's inputs as `steps`, and the means to write each of them.

    Making one downloads, lists and checks everything, and stores nothing. `sweep` has its
    backbones' defaults filled in, `inputs` has one for each, and `survey` is at the largest size.
    If it is `for_storing`, large images that it decodes to check them are not decoded again.
    Images are drawn by the rules of the output's `store_format`.
    """

    def __init__(self, sweep: Sweep, store_format: int = FORMAT, for_storing: bool = False) -> None:
        fetched, data = _fetch_backbones(sweep), sweep.data
        self.store_format = store_format
        self._draws = Draws(data.seed, old_rules=store_format == 1)
        sizes = [each.backbone.image_size for each in fetched]
        self.spool = Spool([data.stored_size] if data.stored_size else sizes, data.fit)
        self._backbone_notes = [
            f'backbone "{entry.title}": {note}'
            for entry, each in zip(sweep.backbones, fetched, strict=True)
            for note in each.notes
        ]
        self.sweep = sweep.suited_to([each.backbone for each in fetched])
        spool = self.spool if for_storing else None
        self.survey = take_survey(data, max(sizes), spool, self._draws.old_rules)
        if self._draws.old_rules:
            self.survey.notes.append(_OLD_DRAWS)
        self._halves = halved(self.survey, self._draws) if sweep.needs_halves else ()
        self.steps: dict[str, Step] = {}
        self._writers: dict[str, Callable[[Attempt], None]] = {}
        self.inputs = tuple(map(self._inputs, fetched))
        self.weight_bytes = {
            inputs.weights.key: each.weights.stat().st_size
            for inputs, each in zip(self.inputs, fetched, strict=True)
        }

    def warnings(self) -> list[str]:
        """What `check` and `run` both say of the weights and the images."""
        thin = thin_fit(self._halves[0]) if self._halves else []
        return [*self._backbone_notes, *audit(self.survey), *thin]

    def write(self, step: Step, store: Store) -> Record:
        with Attempt(store, step) as attempt:
            self._writers[step.key](attempt)
            return attempt.commit(status="complete")

    def write_missing(self, records: Records, store: Store) -> dict[str, Record]:
        held = {key for key, record in records.items() if not record.removed}
        return {key: self.write(step, store) for key, step in self.steps.items() if key not in held}

    def _inputs(self, pretrained: Pretrained) -> Inputs:
        """They are what they would be if this backbone were swept alone."""
        data, adversarial = self.sweep.data, self.sweep.adversarial
        survey = self.survey.sized(pretrained.backbone.image_size, data.stored_size)
        weights = Weights(pretrained.backbone)
        self._add(weights, partial(_write_weights, pretrained))
        validation = self._images(survey.validation)
        sets: list[tuple[Suite, str, ImageSet]] = [
            ("validation", "validation", validation),
            ("id", "test", self._images(survey.test)),
        ]
        sets += [("ood", part.name, self._images(part)) for part in survey.ood]
        with located("data.corruptions"):
            sets += [("corruption", *named) for named in self._corruptions(survey.test).items()]
        sets += [("anomaly", *named) for named in self._anomalies(survey).items()]
        attacked = None
        if adversarial:
            attacked = self._images(survey.test.limited(adversarial.limit, self._draws))
        subgroups = {
            place: step
            for place, part in enumerate([survey.test, *survey.ood], start=1)
            if (step := self._subgroups(part))
        }
        parts = [replace(half, side=validation.side) for half in self._halves]
        grouped = [Grouped(self._images(part), self._subgroups(part)) for part in parts]
        train, halves = self._images(survey.train), Halves(*grouped) if grouped else None
        return Inputs(weights, train, validation, tuple(sets), attacked, subgroups, halves)

    def _add(self, step: Step, writer: Callable[[Attempt], None]) -> None:
        self.steps[step.key], self._writers[step.key] = step, writer

    def _images(self, part: Part) -> Images:
        self._add(part.step, partial(_write_part, part))
        return part.step

    def _subgroups(self, part: Part) -> Subgroups | None:
        if not has_subgroups(part):
            return None
        table = part.listing.table[["subgroup"]]
        step = Subgroups(hashlib.sha256(json.dumps(list(table.subgroup)).encode()).hexdigest())
        self._add(step, lambda attempt: attempt.write_table("subgroups", table))
        return step

    def _corruptions(self, test: Part) -> dict[str, ImageSet]:
        settings, seed = self.sweep.data.corruptions, self.sweep.data.seed
        if settings is None:
            return {}
        if settings.samples:
            count = min(settings.samples, len(CELLS) * len(test.listing))
            return {"corrupted": Sampled(self._images(test), count, seed)}
        if settings.dataset is None:
            limit = settings.limit or GENERATED_CORRUPTIONS
            clean = self._images(test.limited(limit, self._draws))
            return {name: Corrupted(clean, name) for name in CORRUPTIONS}
        listings: dict[str, Listing] = {
            name: match_classes(cifar10c(name, settings.limit), test.classes)
            for name in CORRUPTIONS
        }
        return {
            name: self._images(Part(name, listing, test.side, test.classes))
            for name, listing in listings.items()
        }

    def _anomalies(self, survey: Survey) -> dict[str, ImageSet]:
        sets: dict[str, ImageSet] = {p.name: self._images(p) for p in survey.anomalies}
        for source in self.sweep.data.anomalies:
            if source.dataset in SYNTHETIC:
                count = source.limit or SYNTHETIC_ANOMALIES
                sets[source.title] = noise = Noise(source.dataset, count, survey.test.side)
                self._add(noise, partial(_write_noise, noise))
        return {source.title: sets[source.title] for source in self.sweep.data.anomalies}


def _fetch_backbones(sweep: Sweep) -> list[Pretrained]:
    """All of them, or an error that names every one that cannot be had."""
    fetched, faults = [], []
    for entry in sweep.backbones:
        try:
            fetched.append(fetch_backbone(entry, entry.image_size or sweep.image_size))
        except (InputError, OSError) as error:
            if len(sweep.backbones) == 1:
                with located("backbone"):
                    raise
            faults.append(
                f'backbone "{entry.title}": {error}\n'
                "To go on without it, remove it from the list under backbone."
            )
    if faults:
        raise InputError("\n".join(faults))
    return fetched


def _write_weights(pretrained: Pretrained, attempt: Attempt) -> None:
    attempt.write("backbone.safetensors", [pretrained.weights.read_bytes()])


def _unit_numbers(units: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(units, dtype=object))


def _write_part(part: Part, attempt: Attempt) -> None:
    units = _unit_numbers(part.listing.table.unit.tolist())
    attempt.write_images(_counted_pixels(part), part.labels, units)


def _counted_pixels(part: Part) -> Iterator[np.ndarray]:
    with counting("Storing", len(part.listing)) as add:
        for chunk in part.pixels():
            add(len(chunk))
            yield chunk


def _write_noise(noise: Noise, attempt: Attempt) -> None:
    units = _unit_numbers([f"{noise.name}/{row}" for row in range(noise.count)])
    pixels = synthesise(noise.name, noise.count, noise.side)
    attempt.write_images(pixels, np.full(noise.count, -1), units)
