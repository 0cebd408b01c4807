"""The steps that store a sweep's weights and images, and the writing of their files."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from adaptation.keys import Step
from adaptation.models.backbones import TEXT_FILE, Pretrained
from adaptation.seeding import ids_of
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from adaptation.steps import (
    Folds,
    Images,
    ImageSet,
    SubgroupedImages,
    Subgroups,
    TextWeights,
    ValidationHalves,
    Weights,
)
from evaluation.corruptions import CORRUPTIONS
from evaluation.corruptions.sampling import CONDITIONS, corruptions_by_id
from evaluation.synthetic_anomalies import SYNTHETIC, synthesise
from orchestrator.inputs.cells import has_subgroups
from orchestrator.inputs.shards import Sharding, StoredShards, shard_size
from orchestrator.inputs.splits import Split, Splits
from orchestrator.planning.decisions import Records
from orchestrator.planning.generated_sets import Corrupted, CorruptedShard, Noise, Sampled
from orchestrator.planning.inputs import BackboneInputs
from orchestrator.planning.steps import Suite
from orchestrator.spec.sweep import Sweep
from orchestrator.store.attempt import Attempt

SYNTHETIC_ANOMALIES = 1000


class InputSteps:
    """Builds each backbone's input steps, reusing the `shards` and the sets in `records`.

    `steps` has those that the driver stores, and `writers` the function that writes each one.
    `halves` are those of the validation set, and `official` the listings of CIFAR-10-C, if needed.
    """

    def __init__(
        self,
        sweep: Sweep,
        splits: Splits,
        halves: Sequence[Split],
        official: Mapping[str, Listing],
        records: Records,
        shards: StoredShards,
    ) -> None:
        self._sweep, self._splits, self._halves, self._official = sweep, splits, halves, official
        self._records, self._stored, self._splitter = records, shards, Splitter(sweep.data.seed)
        images = sum(len(split.listing) for _, split in splits.with_roles)
        largest = max(entry.image_size or 0 for entry in sweep.backbones)
        self._shard_size = shard_size(images, largest)
        self._shardings: dict[tuple[int, int], Sharding] = {}
        self.steps: dict[str, Step] = {}
        self.writers: dict[str, Callable[[Attempt], None]] = {}

    def of(self, pretrained: Pretrained) -> BackboneInputs:
        """Return one backbone's input steps, whose keys are the same as in a sweep of it alone."""
        splits = self._splits.sized(pretrained.backbone.image_size, self._sweep.data.stored_size)
        weights = Weights(pretrained.backbone)
        self._add(weights, partial(_write_weights, pretrained.weights, weights.backbone.digest))
        text_tower = None
        if tower := pretrained.text_tower:
            text_tower, file = TextWeights(tower), pretrained.folder / TEXT_FILE
            self._add(text_tower, partial(_write_weights, file, tower.digest))
        labelled: list[tuple[Suite, Split]] = [("id", splits.scored)]
        if splits.folds and splits.test:
            labelled.append(("test", splits.test))
        labelled += [("ood", split) for split in splits.ood]
        train, validation = map(self._images, (splits.train, splits.validation or splits.train))
        sets: list[tuple[Suite, str, ImageSet]] = [("validation", "validation", validation)]
        sets += [(suite, split.name, self._images(split)) for suite, split in labelled]
        sets += [("corruption", *named) for named in self._corruptions(splits).items()]
        sets += [("anomaly", *named) for named in self._anomalies(splits).items()]
        attacked = None
        if settings := self._sweep.adversarial:
            attacked = self._limited(splits, settings.limit * (splits.folds or 1))
        tested = enumerate((split for _, split in labelled), start=1)
        sized = [replace(half, side=train.side) for half in self._halves]
        halves = [SubgroupedImages(self._images(split), self._subgroups(split)) for split in sized]
        return BackboneInputs(
            weights=weights,
            text_tower=text_tower,
            effort=pretrained.workload.effort,
            train=train,
            validation=validation,
            sets=tuple(sets),
            attacked=attacked,
            subgroups={index: step for index, split in tested if (step := self._subgroups(split))},
            halves=ValidationHalves(*halves) if halves else None,
            folds=self._folds(splits.train) if splits.folds else None,
            refit_on=self._refit_on(splits) if self._sweep.refit else None,
        )

    def _add(self, step: Step, writer: Callable[[Attempt], None]) -> None:
        self.steps[step.key], self.writers[step.key] = step, writer

    def _sharding(self, split: Split) -> Sharding:
        source = split.source or split.listing
        if (key := (id(source), split.side)) not in self._shardings:
            sharding = Sharding(replace(split, listing=source), self._shard_size, self._stored)
            self._shardings[key] = sharding
            for shard, rows in sharding.rows.items():
                self._add(shard, partial(_write_shard, sharding, rows))
        return self._shardings[key]

    def _images(self, split: Split) -> Images:
        record = self._records.get(split.step.key)
        if record and "images.npy" in record.files:
            return self._with_pixels(split)
        return self._rows(split, self._sharding(split).shards)

    def _with_pixels(self, split: Split) -> Images:
        self._add(split.step, partial(_write_with_pixels, split))
        return split.step

    def _rows(self, split: Split, shards: Sequence[ImageSet]) -> Images:
        self._add(step := replace(split.step, shards=tuple(shards)), partial(_write_rows, split))
        return step

    def _limited(self, splits: Splits, limit: int) -> Images:
        """Return `limit` of the scored images, but at least one of each fold."""
        if not splits.folds:
            return self._images(splits.scored.limited(limit, self._splitter))
        limits = [max(len(range(fold, limit, splits.folds)), 1) for fold in range(splits.folds)]
        everything = limit >= len(splits.train.listing)
        own = splits.train if everything else splits.train.limited_by_fold(limits, self._splitter)
        return self._images(own)

    def _refit_on(self, splits: Splits) -> Images:
        if not splits.validation:
            return self._images(splits.train)
        both = splits.train, splits.validation
        table = pd.concat([split.listing.table for split in both]).sort_values("digest")
        shards = dict.fromkeys(shard for split in both for shard in self._sharding(split).shards)
        return self._rows(replace(splits.train, listing=Listing(table)), list(shards))

    def _folds(self, train: Split) -> Folds:
        table = train.listing.table
        content = hashlib.sha256(train.step.content.encode() + table.fold.to_numpy().tobytes())
        step = Folds(content.hexdigest(), tuple(np.bincount(table.fold).tolist()))
        self._add(step, partial(_write_folds, train))
        return step

    def _subgroups(self, split: Split) -> Subgroups | None:
        if not has_subgroups(split):
            return None
        table = split.listing.table[["subgroup"]]
        step = Subgroups(hashlib.sha256(json.dumps(list(table.subgroup)).encode()).hexdigest())
        self._add(step, lambda attempt: attempt.write_table("subgroups", table))
        return step

    def _corruptions(self, splits: Splits) -> dict[str, ImageSet]:
        settings, scored = self._sweep.data.corruptions, splits.scored
        if settings is None:
            return {}
        if settings.dataset:
            return {
                name: self._with_pixels(Split(name, listing, scored.side, scored.classes))
                for name, listing in self._official.items()
            }
        if settings.limit:
            clean = self._limited(splits, settings.limit)
            return {name: Corrupted(clean, name) for name in CORRUPTIONS}
        if settings.samples:
            count = min(settings.samples, len(CONDITIONS) * len(scored.listing))
            return {"corrupted": Sampled(self._images(scored), count, self._splitter.seed)}
        return {"corrupted": self._corrupted_shards(scored, splits.facts.corruption_rate)}

    def _corrupted_shards(self, clean: Split, rate: float) -> Images:
        """Return a set of corrupted samples that are generated shard by shard."""
        sharding, seed = self._sharding(clean), self._splitter.seed
        shards = [
            CorruptedShard(shard, rate, seed, count)
            for shard in sharding.shards
            if (count := len(corruptions_by_id(sharding.ids[sharding.rows[shard]], rate, seed)))
        ]
        samples = corruptions_by_id(ids_of(clean.listing.table.digest), rate, seed)
        content = hashlib.sha256(f"{clean.step.content} {rate} {seed}".encode()).hexdigest()
        step = replace(clean.step, content=content, count=len(samples), shards=tuple(shards))
        self._add(step, partial(_write_samples, clean, samples))
        return step

    def _anomalies(self, splits: Splits) -> dict[str, ImageSet]:
        sets: dict[str, ImageSet] = {p.name: self._images(p) for p in splits.anomalies}
        for source in self._sweep.data.anomalies:
            if source.dataset in SYNTHETIC:
                count = source.limit or SYNTHETIC_ANOMALIES
                sets[source.title] = noise = Noise(source.dataset, count, splits.train.side)
                self._add(noise, partial(_write_noise, noise))
        return {source.title: sets[source.title] for source in self._sweep.data.anomalies}


def _write_weights(file: Path, digest: str, attempt: Attempt) -> None:
    with file.open("rb") as stream:
        written = attempt.write(file.name, iter(partial(stream.read, 2**23), b""))
    if written.sha256 != digest:
        raise InputError(f"{file} changed after it was checked. Run again.")


def _write_shard(sharding: Sharding, rows: np.ndarray, attempt: Attempt) -> None:
    attempt.write_array("images", len(rows), sharding.images(rows).pixels())
    attempt.write_arrays(ids=sharding.ids[rows])


def _write_rows(split: Split, attempt: Attempt) -> None:
    table = split.listing.table
    attempt.write_arrays(ids=ids_of(table.digest), labels=split.labels, units=ids_of(table.unit))


def _write_with_pixels(split: Split, attempt: Attempt) -> None:
    attempt.write_images(split.pixels(), split.labels, ids_of(split.listing.table.unit))


def _write_samples(clean: Split, samples: pd.DataFrame, attempt: Attempt) -> None:
    rows, units = samples.image.to_numpy(), ids_of(clean.listing.table.unit)
    attempt.write_arrays(ids=samples.id.to_numpy(), labels=clean.labels[rows], units=units[rows])
    attempt.write_table("samples", samples)


def _write_folds(train: Split, attempt: Attempt) -> None:
    units = train.listing.table.drop_duplicates("unit")
    attempt.write_arrays(units=ids_of(units.unit), folds=units.fold.to_numpy())


def _write_noise(noise: Noise, attempt: Attempt) -> None:
    units = ids_of(f"{noise.name}/{row}" for row in range(noise.count))
    pixels = synthesise(noise.name, noise.count, noise.side)
    attempt.write_images(pixels, np.full(noise.count, -1), units)
