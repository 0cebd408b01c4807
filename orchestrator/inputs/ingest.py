"""Bringing weights and images into the store. Only the driver needs to see the user's files."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from adaptation.errors import InputError, prefix_errors
from adaptation.images.pixel_cache import PixelCache
from adaptation.keys import Step
from adaptation.models.pretrained import Pretrained, fetch_backbone
from adaptation.progress import counting
from adaptation.sources.catalogue import cifar10c
from adaptation.sources.classes import match_classes
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from adaptation.steps import (
    Images,
    ImageSet,
    SubgroupedImages,
    Subgroups,
    ValidationHalves,
    Weights,
)
from evaluation.corruptions import CORRUPTIONS
from evaluation.corruptions.sampling import CONDITIONS
from evaluation.metrics.anomaly_scoring import fewest_for_threshold
from evaluation.synthetic_anomalies import SYNTHETIC, synthesise
from orchestrator.inputs.audit import audit
from orchestrator.inputs.cells import has_subgroups, small_dfr_cells, split_validation
from orchestrator.inputs.splits import Split, Splits, read_splits
from orchestrator.planning.decisions import Records
from orchestrator.planning.runs import BackboneInputs
from orchestrator.planning.steps import Corrupted, Noise, Sampled, Suite
from orchestrator.spec.defaults import LARGEST_SIZE, fit_for
from orchestrator.spec.sweep import Sweep
from orchestrator.store.attempt import Attempt
from orchestrator.store.records import Record
from orchestrator.store.store import Store

SYNTHETIC_ANOMALIES = 1000


class Ingest:
    """A sweep's weights and images as `steps`, with the means to write each to a store.

    Constructing one downloads, lists and checks everything, and stores nothing. `sweep` has the
    defaults filled in that depend on the data and the backbones. `pretrained` and `inputs` have an
    entry for each backbone, and `splits` are sized for the largest. If `for_storing`, the pixels of
    large images are kept from checking them, so that storing need not decode them again.
    """

    def __init__(self, sweep: Sweep, for_storing: bool = False) -> None:
        data, self._splitter = sweep.data, Splitter(sweep.data.seed)
        self.pixel_cache = _pixel_cache(sweep)
        splits = read_splits(data, LARGEST_SIZE, self.pixel_cache if for_storing else None)
        self.pretrained = fetched = _fetch_backbones(sweep, splits.facts.image_size)
        self._backbone_notes = [
            f'backbone "{entry.title}": {note}'
            for entry, each in zip(sweep.backbones, fetched, strict=True)
            for note in each.notes
        ]
        backbones = [each.backbone for each in fetched]
        self.sweep = sweep.suited_to(splits.facts, backbones)
        self.splits = splits.sized(max(each.image_size for each in backbones), data.stored_size)
        self._halves = split_validation(self.splits, self._splitter) if sweep.needs_halves else ()
        self.steps: dict[str, Step] = {}
        self._writers: dict[str, Callable[[Attempt], None]] = {}
        self.inputs = tuple(map(self._inputs, fetched))
        self.weight_bytes = {
            inputs.weights.key: each.weights.stat().st_size
            for inputs, each in zip(self.inputs, fetched, strict=True)
        }

    def warnings(self) -> list[str]:
        """Return the warnings on the weights and the images, which both `check` and `run` print."""
        thin = small_dfr_cells(self._halves[0]) if self._halves else []
        return [*self._backbone_notes, *audit(self.splits), *thin, *self._threshold_warnings()]

    def _threshold_warnings(self) -> list[str]:
        validation = self.splits.validation.listing.table.unit.nunique()
        needed = fewest_for_threshold(self.sweep.anomaly.false_alarms)
        if validation >= needed or not self.sweep.data.anomalies:
            return []
        return [
            f"the models will flag no image as an anomaly. A threshold takes {needed} independent "
            f"validation images at this anomaly.false_alarms, and there are {validation}."
        ]

    def spoilt(self, records: Records) -> list[str]:
        """Return the keys of stored weights that are not those that their key names."""
        return [
            weights.key
            for weights in (inputs.weights for inputs in self.inputs)
            if weights.key in records
            and {file.sha256 for file in records[weights.key].files.values()}
            != {weights.backbone.digest}
        ]

    def write(self, step: Step, store: Store) -> Record:
        with Attempt(store, step) as attempt:
            self._writers[step.key](attempt)
            return attempt.commit(status="complete")

    def write_missing(self, records: Records, store: Store) -> dict[str, Record]:
        held = {key for key, record in records.items() if not record.removed}
        return {key: self.write(step, store) for key, step in self.steps.items() if key not in held}

    def _inputs(self, pretrained: Pretrained) -> BackboneInputs:
        """Return one backbone's input steps, which are the same as in a sweep of it alone."""
        data, adversarial = self.sweep.data, self.sweep.adversarial
        splits = self.splits.sized(pretrained.backbone.image_size, data.stored_size)
        weights = Weights(pretrained.backbone)
        self._add(weights, partial(_write_weights, pretrained))
        validation = self._images(splits.validation)
        sets: list[tuple[Suite, str, ImageSet]] = [
            ("validation", "validation", validation),
            ("id", "test", self._images(splits.test)),
        ]
        sets += [("ood", split.name, self._images(split)) for split in splits.ood]
        with prefix_errors("data.corruptions"):
            sets += [("corruption", *named) for named in self._corruptions(splits.test).items()]
        sets += [("anomaly", *named) for named in self._anomalies(splits).items()]
        attacked = None
        if adversarial:
            attacked = self._images(splits.test.limited(adversarial.limit, self._splitter))
        tested = enumerate([splits.test, *splits.ood], start=1)
        subgroups = {index: step for index, split in tested if (step := self._subgroups(split))}
        sized = [replace(half, side=validation.side) for half in self._halves]
        grouped = [SubgroupedImages(self._images(split), self._subgroups(split)) for split in sized]
        train = self._images(splits.train)
        halves = ValidationHalves(*grouped) if grouped else None
        return BackboneInputs(weights, train, validation, tuple(sets), attacked, subgroups, halves)

    def _add(self, step: Step, writer: Callable[[Attempt], None]) -> None:
        self.steps[step.key], self._writers[step.key] = step, writer

    def _images(self, split: Split) -> Images:
        self._add(split.step, partial(_write_split, split))
        return split.step

    def _subgroups(self, split: Split) -> Subgroups | None:
        if not has_subgroups(split):
            return None
        table = split.listing.table[["subgroup"]]
        step = Subgroups(hashlib.sha256(json.dumps(list(table.subgroup)).encode()).hexdigest())
        self._add(step, lambda attempt: attempt.write_table("subgroups", table))
        return step

    def _corruptions(self, test: Split) -> dict[str, ImageSet]:
        settings, seed = self.sweep.data.corruptions, self.sweep.data.seed
        if settings is None:
            return {}
        if settings.samples:
            count = min(settings.samples, len(CONDITIONS) * len(test.listing))
            return {"corrupted": Sampled(self._images(test), count, seed)}
        if settings.limit and settings.dataset is None:
            clean = self._images(test.limited(settings.limit, self._splitter))
            return {name: Corrupted(clean, name) for name in CORRUPTIONS}
        listings: dict[str, Listing] = {
            name: match_classes(cifar10c(name, settings.limit), test.classes)
            for name in CORRUPTIONS
        }
        return {
            name: self._images(Split(name, listing, test.side, test.classes))
            for name, listing in listings.items()
        }

    def _anomalies(self, splits: Splits) -> dict[str, ImageSet]:
        sets: dict[str, ImageSet] = {p.name: self._images(p) for p in splits.anomalies}
        for source in self.sweep.data.anomalies:
            if source.dataset in SYNTHETIC:
                count = source.limit or SYNTHETIC_ANOMALIES
                sets[source.title] = noise = Noise(source.dataset, count, splits.test.side)
                self._add(noise, partial(_write_noise, noise))
        return {source.title: sets[source.title] for source in self.sweep.data.anomalies}


def _pixel_cache(sweep: Sweep) -> PixelCache:
    """Return a cache for the sides and the fit that the sweep will have if its images are large."""
    data = sweep.data
    sides = [data.stored_size or e.image_size or sweep.image_size for e in sweep.backbones]
    stated = "fit" in data.model_fields_set
    return PixelCache(
        [side or LARGEST_SIZE for side in sides], (lambda *_: data.fit) if stated else fit_for
    )


def _fetch_backbones(sweep: Sweep, suited_size: int) -> list[Pretrained]:
    """Fetch every backbone, or raise one InputError that names all those that failed."""
    fetched, errors = [], []
    for index, entry in enumerate(sweep.backbones):
        stated = entry.image_size or sweep.image_size
        try:
            fetched.append(fetch_backbone(entry, stated or suited_size, exact=bool(stated)))
        except (InputError, OSError) as error:
            if len(sweep.backbones) == 1:
                with prefix_errors("backbone"):
                    raise
            errors.append(
                f'backbone "{entry.title}": {error}\n'
                f"To go on without it, remove it from the list, or --set 'backbone[{index}]=null'."
            )
    if errors:
        raise InputError("\n".join(errors))
    return fetched


def _write_weights(pretrained: Pretrained, attempt: Attempt) -> None:
    content = pretrained.weights.read_bytes()
    if hashlib.sha256(content).hexdigest() != pretrained.backbone.digest:
        raise InputError(f"{pretrained.weights} changed after it was checked. Run again.")
    attempt.write("backbone.safetensors", [content])


def _unit_numbers(units: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(units, dtype=object))


def _write_split(split: Split, attempt: Attempt) -> None:
    units = _unit_numbers(split.listing.table.unit.tolist())
    attempt.write_images(_counted_pixels(split), split.labels, units)


def _counted_pixels(split: Split) -> Iterator[np.ndarray]:
    with counting("Storing", len(split.listing)) as add:
        for chunk in split.pixels():
            add(len(chunk))
            yield chunk


def _write_noise(noise: Noise, attempt: Attempt) -> None:
    units = _unit_numbers([f"{noise.name}/{row}" for row in range(noise.count)])
    pixels = synthesise(noise.name, noise.count, noise.side)
    attempt.write_images(pixels, np.full(noise.count, -1), units)
